"""Runs a sandbox in a container, using only the Docker engine's API.

The container's first process is the script runner's `sh`. The terminal, each long-lived program and
each connection to the proxy is a further process, with a stream of its own.
"""
