"""Starts and ends the processes that run in a sandbox beside its shells."""
