"""Automations, their runs, and subscriptions to events. Their records are a stored format."""

from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from handrail_schemas import limits
from handrail_schemas.payloads import BaseUrl, Name
from handrail_schemas.setups import Setup

Source = Literal["github", "slack", "linear", "standard"]
RunStatus = Literal["queued", "running", "reporting", "finished", "failed", "skipped"]
ActiveRuns = Literal["stop", "keep"]
"""Whether the conversations of a deleted automation's runs are interrupted, or work on."""
_Line = Annotated[str, Field(min_length=1, max_length=2000)]
_Secret = Annotated[str, Field(pattern=r"^[!-~]+$", min_length=8, max_length=limits.KIB)]


class _Model(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        use_attribute_docstrings=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )


class Schedule(_Model, extra="forbid"):
    cron: _Line
    """Five fields, or six with the second first."""
    time_zone: _Line = "UTC"


class Webhook(_Model, extra="forbid"):
    source: Source
    senders: Annotated[list[_Line], Field(max_length=1000)] = Field(default_factory=list)
    """Who may trigger it: GitHub's logins, or Slack's or Linear's ids of users."""
    filter: _Line | None = None
    """JMESPath, on `event`, `sender`, `title`, `text` and `payload`."""
    api_url: BaseUrl | None = None
    """In place of the service's own, as for GitHub Enterprise."""

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if bool(self.senders) == (self.source == "standard"):
            raise ValueError("list its `senders`, unless the source is `standard`, which has none")
        return self


class Definition(_Model):
    task: Annotated[str, Field(min_length=1, max_length=limits.TEMPLATE_CHARS)]
    """`{{ text }}` and the like stand for what came with the webhook."""
    schedule: Schedule | None = None
    webhook: Webhook | None = None
    conversation: Setup = Field(default_factory=Setup)
    concurrency: Annotated[int, Field(ge=1, le=100)] = 1
    """Conversations at work at once. Further runs wait."""
    enabled: bool = True

    @model_validator(mode="after")
    def _has_one_trigger(self) -> Self:
        if bool(self.schedule) == bool(self.webhook):
            raise ValueError("give either a schedule or a webhook")
        return self


class NewAutomation(Definition, extra="forbid"):
    """A secret that is left out stays as it was."""

    signing_secret: _Secret | None = Field(default=None, repr=False)
    token: _Secret | None = Field(default=None, repr=False)
    """For replies, and for GitHub also for the clone and the pull request."""


class Automation(Definition):
    name: Name
    path: str | None = None
    """Where on the gateway its webhook is to be sent."""
    next_run: AwareDatetime | None = None
    has_token: bool = False


class Run(_Model):
    id: Name
    automation: Name
    cause: str
    status: RunStatus = "queued"
    at: AwareDatetime
    """When it was triggered."""
    conversation: Name | None = None
    result: str = ""
    """The start of the agent's last words, or what went wrong."""
    pull_request: str | None = None
    problem: str = ""
    """Why the result has not been sent back."""


class Trigger(_Model, extra="forbid"):
    payload: dict[str, Any] = Field(default_factory=dict)
    """For the task's template."""


class Deletion(_Model, extra="forbid"):
    active_runs: ActiveRuns | None = None
    """Without a choice, an automation that has an active run is not deleted."""


class GatewayCopy(_Model):
    """A signing secret that is sealed to the gateways, so that they can check a delivery alone."""

    key: str
    """The gateways' public key."""
    sealed: str


class StoredAutomation(_Model):
    """The part of an automation's record that a gateway reads."""

    name: str
    address: str
    """Tells it from an earlier one of that name, and makes its webhook's URL hard to guess."""
    definition: Definition
    gateway_copy: GatewayCopy | None = None

    def lacks_copy_for(self, gateway_key: str) -> bool:
        copy = self.gateway_copy
        return bool(self.definition.webhook) and not (copy and copy.key == gateway_key)


class Delivery(_Model):
    """An incoming webhook, as it came. Nothing of it is checked yet."""

    automation: Name
    address: Name
    headers: dict[str, str]
    body: bytes
    at: AwareDatetime


class Receipt(_Model):
    status: int
    body: dict[str, Any]


class NewSubscription(_Model, extra="forbid"):
    url: BaseUrl
    kinds: Annotated[list[_Line], Field(max_length=100)] = Field(default_factory=list)
    """Patterns such as `security.*`. By default, all."""


class Subscription(NewSubscription, extra="ignore"):
    name: Name
    after: int
    """The `seq` up to which events have been delivered."""
    problem: str = ""
    """Why the latest attempt failed."""
    enabled: bool = True
    secret: str | None = Field(default=None, repr=False)
    """Given once, when it is made."""


class Order(_Model):
    """What the automation service is asked."""

    do: Literal[
        "list",
        "put",
        "delete",
        "trigger",
        "runs",
        "subscriptions",
        "subscribe",
        "unsubscribe",
        "share_secret",
    ]
    name: Name = "-"
    body: dict[str, Any] = Field(default_factory=dict, repr=False)
    by: str = ""
    request_id: Name | None = None
    """A trigger that repeats one makes no second run."""
    gateway_key: str | None = None
    """The public key to which a webhook's signing secret is also sealed."""


class Outcome(_Model):
    value: Any = None
    error: tuple[str, str] | None = None
    """A code and a message."""
