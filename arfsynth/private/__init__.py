"""The differentially private fitter (start at `fitting`). docs/differential-privacy.md has the argument.

`curator` alone holds real rows, and answers only through `noise`. The rest works on those answers.
"""
