"""Reserves loopback ports for servers that a test stops and restarts."""

import socket
from contextlib import contextmanager


@contextmanager
def reserved_port():
    """Keep a free port bound, so that nothing else takes it while its server is down."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
