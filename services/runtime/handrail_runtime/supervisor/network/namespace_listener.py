"""Opens a listening socket in another process's network namespace, and hands it back.

    python -I -S namespace_listener.py PID PORT CHANNEL

It is a program of its own because a process with threads cannot enter a user namespace.
"""

import ctypes
import fcntl
import os
import socket
import sys

NS_GET_USERNS = 0xB701


def main(pid: int, port: int, channel: int) -> None:
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    if os.path.samestat(os.fstat(network), os.stat("/proc/self/ns/net")):
        sys.exit("the sandbox has no network namespace of its own")
    libc = ctypes.CDLL(None, use_errno=True)
    libc.setns(fcntl.ioctl(network, NS_GET_USERNS), 0)  # it fails only where it is not needed
    if libc.setns(network, 0):
        sys.exit(os.strerror(ctypes.get_errno()))
    listener = socket.create_server(("127.0.0.1", port))
    socket.send_fds(socket.socket(fileno=channel), [b"."], [listener.fileno()])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
