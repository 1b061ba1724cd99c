"""What all reports share: the conditions of `--fail-if`, HTML pages, and views for notebooks."""
