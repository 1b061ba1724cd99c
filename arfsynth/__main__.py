"""`python -m arfsynth`."""

from arfsynth.cli import main

main()
