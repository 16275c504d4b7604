"""Puts a conversation's files back to an earlier point.

The files as they are now have a checkpoint before any is touched, and they change all or none.
The sandbox is ended first, as a job in it could swap a link under our hands. Doing it all twice
does no harm.
"""

from handrail_bus import heritage
from handrail_bus.conversations import Conversations
from handrail_bus.session import Session
from handrail_runtime.checkpoints.store import CheckpointError
from handrail_runtime.checkpoints.tracker import NAMED
from handrail_runtime.custody import Custody
from handrail_runtime.quarters import Quarters
from handrail_schemas import timeline
from handrail_schemas.payloads import Rewound
from handrail_schemas.state import Rewinding
from handrail_schemas.values import well_formed


async def rewind(session: Session, asked: Rewinding, custody: Custody, quarters: Quarters) -> None:
    events = await heritage.counted(Conversations(session.log), session.state.id)
    point, paths = timeline.point(events, asked.rewind.to), []
    if asked.rewind.files:
        wanted, screen, files = point.snapshot, await quarters.screen(), session.state.files
        await quarters.vacate()
        await custody.save(screen, last=True)
        if files.problem or not files.snapshot:
            raise CheckpointError(
                f"Nothing was rewound, as the present files cannot be saved: {files.problem}."
            )
        paths = await custody.revert(files.snapshot, wanted)
        await custody.save(screen, last=True)
    rewound = Rewound(
        rewind=asked.event_id,
        **point.past,
        files=[well_formed(path) for path in paths[:NAMED]],
        file_count=len(paths),
    )
    await session.append(rewound, f"rewound:{asked.event_id}")
