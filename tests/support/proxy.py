"""A loopback TCP proxy whose links a test can cut."""

import asyncio
from contextlib import suppress


class TcpProxy:
    """Forwards connections to `port`. While `refusing` is set, new connections are closed."""

    def __init__(self, port, host="127.0.0.1"):
        self._target, self._host = port, host
        self._writers = set()
        self.refusing = False
        self.links = 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._link, self._host, 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        """Abort all open connections."""
        while self._writers:
            self._writers.pop().transport.abort()

    def inject(self, data):
        """Send bytes to the clients as if from the server."""
        for writer in self._writers:
            if writer.get_extra_info("sockname")[1] == self.port:
                writer.write(data)

    async def _link(self, reader, writer):
        self.links += 1
        with suppress(OSError):
            if not self.refusing:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
                self._writers |= {writer, far_writer}
                await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
        writer.close()


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(4096):
            writer.write(data)
            await writer.drain()
    writer.close()
