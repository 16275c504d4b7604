"""What admits a browser to one portal. Any gateway with the same API key can read another's."""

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
    form: Form
    key_id: str
    tenant: str
    host: str
    dial: Dial

    @property
    def label(self) -> str:
        """Of its host name. It outlasts the sandbox, and so does what a page stores there."""
        place = [self.tenant, self.dial.conversation, self.dial.destination.name]
        return "p-" + hashlib.sha256(canonical(place)).hexdigest()[:32]


class Passes:
    def __init__(self, secret: str) -> None:
        self._secret = secret

    @cached_property
    def _cipher(self) -> Fernet:
        # Slowly, as whoever holds a pass could otherwise try guesses at a weak key.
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
