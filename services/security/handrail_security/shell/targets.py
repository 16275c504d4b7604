"""Works out which system a client targets, from its hosts, its URLs and the words around it."""

import re
from typing import Literal

from handrail_security.risk import HOLE

Target = Literal["outside", "computed", "local", "disposable"]

_LOOPBACK = re.compile(
    r"(?:[\w-]+\.)*localhost|127(?:\.\d+){1,3}|0\.0\.0\.0|\[?::1?\]?|host\.docker\.internal|"
)
_URL = re.compile(r"\w://([^/\s?#;\\]*)")
_KEYED = re.compile(r"(?i)\b(?:host|server|data source)=([^\s;,]+)")
_SETTING = re.compile(r"\w*(?:HOST|_URL|_URI|_DSN|_ADDR|_CONTEXT)")
_LIVE = re.compile(r"(?i)(?<![a-z])(?:prod|production|prd|staging|live|linked|remote)(?![a-z])")
_DISPOSABLE = re.compile(r"(?i)(?<![a-z])(?:test|testing|tmp|temp|scratch|memory)(?![a-z])")


def of_host(address: str) -> Target:
    """`address` is a URL, or a host with or without a port and a path."""
    if address.startswith(("/", "unix:", "file:", "sqlite:")):
        return "local"
    authority = re.split(r"[/?#\\]", address.partition("://")[2] or address)[0]
    host = authority.rpartition("@")[2]
    host = host if host == "::1" else re.sub(rf":[\d{HOLE}]*$", "", host)
    if _LOOPBACK.fullmatch(host.lower()):
        return "local"
    return "computed" if host.startswith(HOLE) and "." not in host else "outside"


def of_daemon(hosts: list[str], environment: dict[str, str]) -> Target:
    named = [*hosts, environment.get("DOCKER_HOST", ""), environment.get("DOCKER_CONTEXT", "")]
    remote = [
        name for name in named if name not in ("default", "desktop-linux", "colima", "rootless")
    ]
    return "local" if all(of_host(name) == "local" for name in remote) else "outside"


def of_client(hosts: list[str], words: list[str], environment: dict[str, str], hint: str) -> Target:
    """`words` may name a database or a stage. `hint` holds the names of variables in use."""
    text = " ".join([*words, *environment.values()])[:4000]
    settings = [value for name, value in environment.items() if _SETTING.fullmatch(name)]
    urls = [host for host in _URL.findall(text) if host != "."]
    kinds = {of_host(host) for host in [*hosts, *settings, *urls, *_KEYED.findall(text)]}
    if "outside" in kinds or _LIVE.search(text) or _LIVE.search(hint):
        return "outside"
    if "computed" in kinds or any(word.startswith(HOLE) for word in words):
        return "computed"
    return "disposable" if _DISPOSABLE.search(text) else "local"
