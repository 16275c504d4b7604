"""Export and import directly on the bus, as the NATS backend and the gateway do them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from handrail_core.conversations import Conversations
from handrail_schemas.events.payloads import Created


@dataclass(frozen=True)
class Exporter:
    """Exports and imports conversations. The code for each is loaded at first use."""

    conversations: Conversations
    home: Path
    make_settings: Callable[[dict[str, Any]], Awaitable[Created]]

    async def export(self, conversation: str, file: IO[bytes]) -> None:
        from handrail_core.exports.export_writer import export

        await export(self.conversations, conversation, self.home, file)

    async def import_(self, file: IO[bytes]) -> str:
        from handrail_core.exports.export_reader import import_

        return await import_(self.conversations, file, self.home, self.make_settings)
