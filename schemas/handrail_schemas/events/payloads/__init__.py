"""The payload of each event kind. A new kind needs a class, a line in KINDS and a fold rule.

The fold decides only on numbers, choices and short names. Free text has no maximum length here,
because long text travels as a blob (see `spill`) and must not change a decision.
"""

# ruff: noqa: F403, F405
from handrail_schemas.events.payloads.agent import *
from handrail_schemas.events.payloads.base import *
from handrail_schemas.events.payloads.control import *
from handrail_schemas.events.payloads.evaluator import *
from handrail_schemas.events.payloads.guidance import *
from handrail_schemas.events.payloads.persister import *
from handrail_schemas.events.payloads.portals import *
from handrail_schemas.events.payloads.registered import *
from handrail_schemas.events.payloads.runtime import *
from handrail_schemas.events.payloads.security import *
from handrail_schemas.events.payloads.settings import *
from handrail_schemas.events.payloads.user import *
from handrail_schemas.events.payloads.workers import *

_USER_KINDS: dict[str, type[Payload]] = {
    "created": Created,
    "settings": SettingsChange,
    "secret": Secret,
    "message": UserMessage,
    "approval": Approval,
    "pause": Pause,
    "interrupt": Interrupt,
    "resume": Resume,
}

KINDS: dict[tuple[str, str], type[Payload]] = {
    **{(actor, kind): model for actor in ("user", "parent") for kind, model in _USER_KINDS.items()},
    ("user", "upload"): Upload,
    ("user", "takeover"): Takeover,
    ("user", "action"): UserAction,
    ("user", "release"): Release,
    ("user", "rewind"): Rewind,
    ("user", "delete"): Delete,
    ("user", "portal"): Portal,
    ("agent", "briefing"): Briefing,
    ("agent", "action"): AgentAction,
    ("agent", "message"): AgentMessage,
    ("agent", "nudge"): Nudge,
    ("agent", "condensation"): Condensation,
    ("agent", "adaptation"): Adaptation,
    ("agent", "routine"): Routine,
    ("agent", "title"): Title,
    ("agent", "error"): Failure,
    ("security", "verdict"): Verdict,
    ("security", "error"): Failure,
    ("runtime", "policy"): RepositoryPolicy,
    ("runtime", "guidance"): Guidance,
    ("runtime", "child"): Child,
    ("runtime", "secret"): Secret,
    ("runtime", "connection"): Connection,
    ("runtime", "started"): Started,
    ("runtime", "observation"): Observation,
    ("user", "handling"): Handling,
    ("runtime", "handling"): Handling,
    ("runtime", "stopped"): Stopped,
    ("runtime", "checkpoint"): Checkpoint,
    ("runtime", "restored"): Restored,
    ("runtime", "placed"): Placed,
    ("runtime", "rewound"): Rewound,
    ("runtime", "opened"): Opened,
    ("runtime", "error"): Failure,
    ("evaluator", "score"): Score,
    ("persister", "lost"): Lost,
    **{(worker, "downtime"): Downtime for worker in WORKERS},
    **{(worker, "queued"): Queued for worker in WORKERS},
    **{(worker, "admitted"): Admitted for worker in WORKERS},
}

KIND_OF = {model: kind for (_, kind), model in KINDS.items()}
