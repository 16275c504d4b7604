"""Routes an external agent's requests to its model, and adds the API key outside the sandbox.

Any process in the sandbox can use the route. So it allows only the endpoints for prompts and the
list of models, and not the files, batches and whatever else a provider's key gives access to.
"""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

_ALLOWED = re.compile(
    r"(POST (/v1\w*)?/(chat/completions|responses|messages(/count_tokens)?"
    r"|models/[\w.-]+:(generateContent|streamGenerateContent|countTokens))"
    r"|GET (/v1\w*)?/models)(\?[\w=&.%-]*)? HTTP/1\.[01]",
    re.ASCII,
)
_DROPPED = (
    b"host",
    b"connection",
    b"keep-alive",
    b"authorization",
    b"x-api-key",
    b"x-goog-api-key",
    b"content-length",
    b"transfer-encoding",
    b"expect",
)


@dataclass(frozen=True)
class ModelProxyRoute:
    """The provider's URL and key, and the rules for rewriting a request to it."""

    base_url: str
    header: str
    key: str = field(repr=False)

    @property
    def address(self) -> tuple[str, int, bool]:
        """The host, the port, and whether the connection uses TLS."""
        url = urlsplit(self.base_url)
        secure = url.scheme == "https"
        return url.hostname or "", url.port or (443 if secure else 80), secure

    def request(self, head: bytes) -> bytes | None:
        """Rewrite a request's head for the provider, or return None if it is not for a model.

        `with_body` completes the result.
        """
        first, *headers = head[:-4].split(b"\r\n")
        if not _ALLOWED.fullmatch(line := first.decode("latin-1")):
            return None
        url, (method, rest) = urlsplit(self.base_url), line.split(" ", 1)
        ours = [
            f"{method} {url.path.rstrip('/')}{rest}",
            f"Host: {url.netloc}",
            "Connection: close",
        ]
        if self.key:
            scheme = "Bearer " if self.header.lower() == "authorization" else ""
            ours.append(f"{self.header}: {scheme}{self.key}")
        dropped = (*_DROPPED, self.header.lower().encode())
        # Drop folded header lines, which would become a part of the last header added above.
        kept = [h for h in headers if re.match(rb"[\w-]+:[^\r\n]*\Z", h)]
        kept = [each for each in kept if each.partition(b":")[0].lower() not in dropped]
        return b"\r\n".join([*map(str.encode, ours), *kept, b""])


def with_body(request: bytes, body: bytes) -> bytes:
    return b"%sContent-Length: %d\r\n\r\n%s" % (request, len(body), body)
