"""Grades network clients. Fetching only reads. Sending changes a system, which may be remote."""

import re

from handrail_security.risk import HOLE, printable_excerpt
from handrail_security.shell import targets, variables
from handrail_security.shell.invocation import ProgramInvocation
from handrail_security.shell.scope import KnownShellPipeContent

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_DATA = ("-d", "--data", "--data-raw", "--data-binary", "--data-urlencode", "--data-ascii")
_BODIES = ("--json", "-F", "--form", "--form-string", "--post-data", "--body-data")
_UPLOADS = ("-T", "--upload-file", "--post-file", "--body-file")
_REROUTES = ("-x", "--proxy", "--resolve", "--connect-to", "--unix-socket")
METADATA = re.compile(r"169\.254\.169\.254|169\.254\.170\.2|metadata\.google\.internal")
_REMOTE = re.compile(r"[^/\s:]*:")


def curl(call: ProgramInvocation) -> KnownShellPipeContent:
    parsed = call.arguments
    bodies = parsed.values(*_DATA, *_BODIES)
    for body in [*bodies, *parsed.values("-H", "--header")]:
        if file := re.match(r"(?:[\w-]*=?)[@<]([^;]+)", body):
            call.touch("read", file[1])
    call.touch("read", *parsed.values(*_UPLOADS))
    methods = {method.upper() for method in parsed.values("-X", "--request", "--method")}
    sends = parsed.has(*_UPLOADS, *_BODIES, "--quote") or bool(methods - set(_SAFE_METHODS))
    sends |= parsed.has(*_DATA) and not parsed.has("-G", "--get") and not methods
    urls = parsed.operands + parsed.values("--url")
    if sends and parsed.has(*_REROUTES):
        call.report_effect("outside")
    _request(call, urls, sends)
    saves = parsed.has("-O", "--remote-name", "--remote-name-all")
    if call.name == "wget":
        saves = not parsed.has("-O", "--output-document", "--spider", "-P")
    if saves:
        call.touch("write", ".")
    return KnownShellPipeContent(origin="download")


def httpie(call: ProgramInvocation) -> KnownShellPipeContent:
    words = call.arguments.operands
    method = words[0].upper() if len(words) > 1 and words[0].isalpha() else ""
    rest = words[1:] if method else words
    url, items = rest[:1], rest[1:]
    call.touch("read", *(item.partition("@")[2] for item in items if re.match(r"\w*:?=?@", item)))
    data = call.stdin is not None or any(re.match(r"[^=:]*(?::=|=(?!=)|@)", i) for i in items)
    _request(call, url, method not in _SAFE_METHODS if method else data)
    return KnownShellPipeContent(origin="download")


def _request(call: ProgramInvocation, urls: list[str], sends: bool) -> None:
    if sends and not urls:
        urls = [HOLE]
    for url in urls:
        target = targets.of_host(url)
        if METADATA.search(url):
            call.report_effect("secrets", url)
        elif url.startswith("file:"):
            call.touch("write" if sends else "read", re.sub(r"^file:(?://[^/]*)?", "", url))
        elif not sends:
            if re.match(r"(?!https?|ftps?)\w+://", url):
                call.report_effect("unknown", url)
            elif target != "local" and HOLE in url and _names_a_secret(call):
                call.scope.add(
                    "UNKNOWN", "credentials", f"{call.quoted_name} may put a secret in a URL"
                )
        elif target == "local":
            call.scope.add(
                "MEDIUM", "loopback", f"{call.quoted_name} sends to {printable_excerpt(url)}"
            )
        else:
            where = "a computed address" if target == "computed" else printable_excerpt(url)
            call.scope.add("HIGH", "outside", f"{call.quoted_name} sends to {where}")


def _names_a_secret(call: ProgramInvocation) -> bool:
    names = re.findall(r"\$\{?(\w+)", call.scope.source)
    return any(variables.SECRET_NAME.search(name) for name in names)


def socket(call: ProgramInvocation) -> KnownShellPipeContent:
    parsed = call.arguments
    if parsed.has("-z"):
        return KnownShellPipeContent()
    if parsed.has("-l", "--listen"):
        call.report_effect("unknown")
    elif parsed.operands and targets.of_host(parsed.operands[0]) == "local":
        call.report_effect("changes")
    else:
        call.report_effect("outside" if call.stdin else "unknown")
    return KnownShellPipeContent(origin="download")


def ssh(call: ProgramInvocation) -> None:
    """Grade an ssh session that has no command. Its input is then a remote script."""
    if call.stdin:
        scope = call.scope.child()
        scope.place = "remote"
        call.script(call.stdin.text, scope)


def transfer(call: ProgramInvocation) -> None:
    """`scp`, `rsync` and the copy commands of storage clients: the last operand is the target."""
    parsed = call.arguments
    words = parsed.operands
    if call.entry.name in ("aws s3", "gsutil", "rclone"):
        if not words or not re.fullmatch(r"cp|mv|r?sync|copy(?:to)?|move", words[0]):
            return
        moves, words = words[0] in ("mv", "move"), words[1:]
        mirrors = call.entry.name == "rclone" and parsed.operands[0] == "sync"
    else:
        moves, mirrors = parsed.has("--remove-source-files"), False
    if any(pattern.match(parsed) for pattern in call.entry.dry_runs) or len(words) < 2:
        return
    *sources, target = words
    for source in sources:
        remote = _REMOTE.match(source)
        if remote and moves:
            call.report_effect("outside")
        call.touch(
            "delete-tree" if moves and not remote else "read",
            source[remote.end() if remote else 0 :],
        )
    if _REMOTE.match(target):
        call.report_effect("updates" if call.entry.place == "container" else "outside")
    elif mirrors or any(option.name.startswith("--del") for option in parsed.options):
        call.touch("delete-tree", target)
    else:
        call.touch("write", target)
