"""A sandbox in a container, held through nothing but the engine's API.

The container's first process is the helper's `sh`. The terminal, each resident and each connection
to the proxy is a further process, with a stream of its own.
"""
