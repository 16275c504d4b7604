"""The part of the state that tracks secrets. It holds sealed values only."""

from dataclasses import dataclass, field

from handrail_schemas.events.payloads import SecretUpdatePayload


@dataclass(slots=True)
class ConversationSecrets:
    """A conversation's secrets. Only the rule `on_secret` changes this part."""

    by_name: dict[str, SecretUpdatePayload] = field(default_factory=dict)
    """The secrets that the conversation has now."""
    sealed: dict[str, str] = field(default_factory=dict)
    """Every value that a secret has had, oldest first, with the secret's name."""

    def remember_value(self, name: str, sealed: str) -> None:
        """Record a value as the newest, even if it has been seen before."""
        self.sealed.pop(sealed, None)
        self.sealed[sealed] = name
