"""Export and import directly on the bus, as the NATS backend and the gateway do them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from handrail_bus.conversations import Conversations
from handrail_schemas.payloads import Created


@dataclass(frozen=True)
class Depot:
    """Exports and imports conversations. The code for each is loaded at first use."""

    conversations: Conversations
    home: Path
    make_settings: Callable[[dict[str, Any]], Awaitable[Created]]

    async def export(self, conversation: str, file: IO[bytes]) -> None:
        from handrail._stack.exports.writing import export

        await export(self.conversations, conversation, self.home, file)

    async def import_(self, file: IO[bytes]) -> str:
        from handrail._stack.exports.reading import import_

        return await import_(self.conversations, file, self.home, self.make_settings)
