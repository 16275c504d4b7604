"""Export and import directly on the bus, as the NATS backend and the gateway do them."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO

from handrail_core.conversations import ConversationStore
from handrail_core.creation import MakeSettings


@dataclass(frozen=True)
class ConversationExporterImporter:
    """Exports and imports conversations. The code for each is loaded at first use."""

    conversations: ConversationStore
    home: Path
    make_settings: MakeSettings

    async def export(self, conversation: str, file: IO[bytes]) -> None:
        from handrail_core.exports.export_writer import export

        await export(self.conversations, conversation, self.home, file)

    async def import_(self, file: IO[bytes]) -> str:
        from handrail_core.exports.export_reader import import_

        return await import_(self.conversations, file, self.home, self.make_settings)
