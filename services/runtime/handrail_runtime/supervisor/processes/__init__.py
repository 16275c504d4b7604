"""Drives the processes in a sandbox: its shell, its scripts and long-lived programs."""
