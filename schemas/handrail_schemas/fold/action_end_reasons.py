"""Why the fold ended an action itself, without a result from the runtime.

Rules record an `ActionDeniedOrCancelledReason`, and code that needs it reads `ToolCallState.cause`.
This module is the only one that puts a cause into words. Models are sent those words and stored
requests must replay, so the wording must not change.
"""

from dataclasses import dataclass
from typing import Literal

CauseKind = Literal[
    "denied",
    "rejected",
    "blocked_by_hook",
    "nobody_to_approve",
    "interrupted",
    "message_instead_of_approval",
    "overtaken_by_message",
    "taken_over",
    "control_released",
    "rewound",
    "workspace_restored",
    "network_changed",
    "events_lost",
    "runtime_failed",
]

NOT_RUN = "Not run: "

_WORDING: dict[CauseKind, tuple[str, str]] = {
    "denied": (NOT_RUN, "{detail}"),
    "rejected": (NOT_RUN, "the user rejected it. {detail}"),
    "blocked_by_hook": (NOT_RUN, "{detail}"),
    "nobody_to_approve": (NOT_RUN, "{detail} Nobody is there to approve."),
    "interrupted": (NOT_RUN, "the user interrupted."),
    "message_instead_of_approval": (NOT_RUN, "the user wrote a message instead of approving."),
    "overtaken_by_message": (
        NOT_RUN,
        "the user wrote a message after you chose this. Read it first.",
    ),
    "taken_over": (NOT_RUN, "{detail} took over."),
    "control_released": (NOT_RUN, "control was given back first."),
    "rewound": (NOT_RUN, "the user rewound the conversation."),
    "workspace_restored": (NOT_RUN, "the workspace had to be restored first."),
    "network_changed": ("", "The network settings changed."),
    "events_lost": (
        "",
        "The outcome is unknown: the log lost its record. The action may have run.",
    ),
    "runtime_failed": ("", "The outcome is unknown: {detail}"),
}
"""For each kind, the prefix of its note and the template of its explanation."""


@dataclass(frozen=True, slots=True)
class ActionDeniedOrCancelledReason:
    """The reason why the fold ended an action."""

    kind: CauseKind
    detail: str = ""
    """The reason that a verdict, a person, a hook or a failure gave, or who took over."""

    @property
    def explanation(self) -> str:
        """The reason alone, for use inside another message."""
        _, template = _WORDING[self.kind]
        text = template.format(detail=self.detail)
        return text.rstrip() if self.kind == "rejected" else text  # a person may give no reason

    @property
    def note(self) -> str:
        """The note in the action's result, which models and people read."""
        prefix, _ = _WORDING[self.kind]
        return prefix + self.explanation
