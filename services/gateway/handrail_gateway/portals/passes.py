"""Tokens that admit a browser to one portal. Gateways with the same API key share them."""

import hashlib
from base64 import urlsafe_b64encode
from contextlib import suppress
from functools import cached_property
from typing import Literal

from cryptography.fernet import Fernet, InvalidToken
from pydantic import BaseModel, ValidationError

from handrail_schemas.limits import PORTAL_TICKET_SECONDS, PORTAL_VISIT_SECONDS
from handrail_schemas.links import Dial
from handrail_schemas.values import canonical

Form = Literal["ticket", "cookie"]
_SECONDS = {"ticket": PORTAL_TICKET_SECONDS, "cookie": PORTAL_VISIT_SECONDS}


class Pass(BaseModel, frozen=True):
    """Grants access to one portal, as a link's ticket or as the cookie that replaces it."""

    form: Form
    key_id: str
    tenant: str
    host: str
    dial: Dial

    @property
    def label(self) -> str:
        """The portal's subdomain. It outlasts the sandbox, so a page's stored data does too."""
        place = [self.tenant, self.dial.conversation, self.dial.destination.name]
        return "p-" + hashlib.sha256(canonical(place)).hexdigest()[:32]


class Passes:
    """Encrypts portal tokens, and decrypts those that are valid and have not expired."""

    def __init__(self, secret: str) -> None:
        self._secret = secret

    @cached_property
    def _cipher(self) -> Fernet:
        # The hash is slow, so that a token's holder cannot cheaply guess a weak API key.
        key = hashlib.scrypt(self._secret.encode(), salt=b"portal", n=2**14, r=8, p=1, dklen=32)
        return Fernet(urlsafe_b64encode(key))

    def write(self, given: Pass) -> str:
        return self._cipher.encrypt(given.model_dump_json().encode()).decode().rstrip("=")

    def read(self, text: str, form: Form, label: str) -> Pass | None:
        with suppress(InvalidToken, ValidationError, ValueError):
            data = self._cipher.decrypt(text + "=" * (-len(text) % 4), _SECONDS[form])
            found = Pass.model_validate_json(data)
            return found if (found.form, found.label) == (form, label) else None
        return None
