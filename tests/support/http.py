"""A loopback HTTP server for wire formats that the scripted model does not speak."""

from contextlib import asynccontextmanager

from aiohttp import web


@asynccontextmanager
async def server(handler):
    """Serve every POST request with `handler`. Yields the base URL."""
    app = web.Application()
    app.router.add_post("/{path:.*}", handler)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    await runner.cleanup()


def streaming(*events, seen=None):
    """Return a handler that streams the events in small chunks and records requests in `seen`."""

    async def handler(request):
        if seen is not None:
            seen.append((request.headers, await request.json()))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        data = "".join(events).encode()
        for at in range(0, len(data), 7):  # splits lines and characters
            await response.write(data[at : at + 7])
        return response

    return handler
