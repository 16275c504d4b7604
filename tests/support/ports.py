import socket
from contextlib import contextmanager


@contextmanager
def held_port():
    """Bound for the whole block, so that nothing else is given it while its user is down."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
