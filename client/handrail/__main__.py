"""Runs the command line as `python -m handrail`."""

from handrail._cli.app import main

main()
