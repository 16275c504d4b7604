"""Credentials in a URL never reach an event, a log line or an error."""

import asyncio
import logging
from contextlib import aclosing

import pytest

from handrail._cli import logs
from handrail_common.logger import logger
from handrail_common.tasks import background
from handrail_core.conversations import ConversationStore
from handrail_schemas import limits
from handrail_schemas.errors import ServiceUnavailableError, one_line
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.formats.url_credentials import without_logins
from tests.support.bus import read_events, wait_until_idle
from tests.support.credentials import SecretScanner, b64, fake_secret
from tests.support.services import run_services, start_conversation

PASSWORD = fake_secret("proxy")
leaks_in = SecretScanner({"password": PASSWORD})


@pytest.mark.parametrize(
    "text",
    [
        *(f"url='{scheme}://me:{PASSWORD}@proxy:3128'" for scheme in ("http", "socks5h", "nats")),
        *(f"http://me:{PASSWORD}{sign}{PASSWORD}@proxy" for sign in "@/#?:'"),
        f"https://{PASSWORD}@example.com/a.git",
        f"redis://:{PASSWORD}@cache",
        f"headers={{'Proxy-Authorization': 'Basic {b64(f'me:{PASSWORD}')}'}}",
        one_line(f"Cannot reach http://me:{PASSWORD}@proxy", 45),
    ],
)
def test_url_credentials_are_removed_from_an_error(text):
    assert leaks_in(text)
    assert not leaks_in(ServiceUnavailableError(text))


@pytest.mark.parametrize(
    "text",
    [
        "http://localhost:5173/@vite/client",
        "https://example.com/?to=me@example.com",
        "ssh://git@example.com/a.git",
        "http://a:b,http://example.com/?to=me@example.com",
        "http://example.com:80 is me@example.com's",
    ],
)
def test_other_urls_are_left_alone(text):
    assert without_logins(text) == text


def test_url_credentials_are_removed_from_our_logs_and_from_library_logs(
    capsys, caplog, monkeypatch
):
    url = f"http://me:{PASSWORD}@proxy"
    logger.warning("ours", urls=[url], error=OSError(url), exc_info=OSError(url))
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    logs.to_stderr()
    logging.getLogger("library").warning("theirs %s", url)
    logged = caplog.text + capsys.readouterr().err
    assert (logged.count("http://***@proxy"), leaks_in(logged)) == (4, set())


@pytest.mark.parametrize("scheme", ["http://", ""])
@pytest.mark.parametrize("driver", ["direct", pytest.param("litellm", marks=pytest.mark.slow)])
async def test_a_refusing_proxys_password_does_not_leak(
    log, workspace, home, monkeypatch, caplog, driver, scheme
):
    proxy_requests, seen = [], []
    monkeypatch.setattr(limits, "MODEL_ATTEMPTS", 2)

    async def refuse(reader, writer):
        proxy_requests.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async def watch(id):
        async with aclosing(ConversationStore(log).watch(ConversationState(id))) as items:
            async for item in items:
                seen.append(item)

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        address = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        for name in ("HTTPS_PROXY", "https_proxy"):
            monkeypatch.setenv(name, f"{scheme}me:{PASSWORD}@{address}")
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, "")
        # A loopback endpoint would bypass the proxy. This name is reserved, and resolves nowhere.
        # The path is new each time, because the driver remembers each URL's proxy.
        url = f"https://model.invalid/{new_id()}"
        endpoint = {"model": "openai/x", "base_url": url, "driver": driver}
        id = await start_conversation(log, workspace, **endpoint)
        services = "agent", "runtime", "persister"
        async with background(watch(id)), run_services(log, *services):
            state = await wait_until_idle(log, id)
    assert leaks_in(*proxy_requests) == {"password"}
    assert state.status == "error"
    database = [path.read_bytes() for path in home.glob("handrail.db*")]
    assert not leaks_in(await read_events(log, id), seen, caplog.text, *database)
