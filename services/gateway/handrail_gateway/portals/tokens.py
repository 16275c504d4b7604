"""Tokens that admit a browser to one portal. Gateways with the same API key share them."""

import hashlib
from base64 import urlsafe_b64encode
from contextlib import suppress
from functools import cached_property
from typing import Literal

from cryptography.fernet import Fernet, InvalidToken
from pydantic import BaseModel, ValidationError

from handrail_schemas.formats.json_values import canonical
from handrail_schemas.limits import PORTAL_TICKET_SECONDS, PORTAL_VISIT_SECONDS
from handrail_schemas.rpc.tunnels import TunnelOpenRequest

Form = Literal["ticket", "cookie"]
_SECONDS = {"ticket": PORTAL_TICKET_SECONDS, "cookie": PORTAL_VISIT_SECONDS}


class PortalToken(BaseModel, frozen=True):
    """Grants access to one portal, as a link's ticket or as the cookie that replaces it."""

    form: Form
    key_id: str
    tenant: str
    host: str
    dial: TunnelOpenRequest

    @property
    def label(self) -> str:
        """The portal's subdomain. It outlasts the sandbox, so a page's stored data does too."""
        place = [self.tenant, self.dial.conversation, self.dial.destination.name]
        return "p-" + hashlib.sha256(canonical(place)).hexdigest()[:32]


class PortalTokenCipher:
    """Encrypts portal tokens, and decrypts those that are valid and have not expired."""

    def __init__(self, secret: str) -> None:
        self._secret = secret

    @cached_property
    def _cipher(self) -> Fernet:
        # The hash is slow, so that a token's holder cannot cheaply guess a weak API key.
        key = hashlib.scrypt(self._secret.encode(), salt=b"portal", n=2**14, r=8, p=1, dklen=32)
        return Fernet(urlsafe_b64encode(key))

    def write(self, given: PortalToken) -> str:
        return self._cipher.encrypt(given.model_dump_json().encode()).decode().rstrip("=")

    def read(self, text: str, form: Form, label: str) -> PortalToken | None:
        with suppress(InvalidToken, ValidationError, ValueError):
            data = self._cipher.decrypt(text + "=" * (-len(text) % 4), _SECONDS[form])
            found = PortalToken.model_validate_json(data)
            return found if (found.form, found.label) == (form, label) else None
        return None
