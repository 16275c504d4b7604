"""Automations, their runs, and subscriptions to events. Their records are a stored format."""

from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from handrail_schemas import limits
from handrail_schemas.api.conversation_setup import NewConversationSettings
from handrail_schemas.events.payloads import BaseUrl, Name
from handrail_schemas.published_names import published_as

Source = Literal["github", "slack", "linear", "standard"]
RunStatus = Literal["queued", "running", "reporting", "finished", "failed", "skipped"]
ActiveRuns = Literal["stop", "keep"]
"""Whether deleting an automation interrupts its running conversations or lets them continue."""
_Line = Annotated[str, Field(min_length=1, max_length=2000)]
_Secret = Annotated[str, Field(pattern=r"^[!-~]+$", min_length=8, max_length=limits.KIB)]


class _AutomationApiModel(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        use_attribute_docstrings=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )


class Schedule(_AutomationApiModel, extra="forbid"):
    """A trigger that fires on a cron schedule."""

    cron: _Line
    """A cron expression of five fields, or of six with the seconds first."""
    time_zone: _Line = "UTC"


@published_as("Webhook")
class IncomingWebhookTrigger(_AutomationApiModel, extra="forbid"):
    """A trigger that fires on an incoming webhook."""

    source: Source
    senders: Annotated[list[_Line], Field(max_length=1000)] = Field(default_factory=list)
    """Who may trigger the automation: GitHub logins, or Slack or Linear user ids."""
    filter: _Line | None = None
    """A JMESPath expression over `event`, `sender`, `title`, `text` and `payload`."""
    api_url: BaseUrl | None = None
    """Replaces the source's default API URL, for example for GitHub Enterprise."""

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if bool(self.senders) == (self.source == "standard"):
            raise ValueError("list its `senders`, unless the source is `standard`, which has none")
        return self


class AutomationDefinition(_AutomationApiModel):
    """What an automation does, and what triggers it."""

    task: Annotated[str, Field(min_length=1, max_length=limits.TEMPLATE_CHARS)]
    """The task's template. Placeholders such as `{{ text }}` are filled from the webhook."""
    schedule: Schedule | None = None
    webhook: IncomingWebhookTrigger | None = None
    conversation: NewConversationSettings = Field(default_factory=NewConversationSettings)
    concurrency: Annotated[int, Field(ge=1, le=100)] = 1
    """How many conversations may run at once. Further runs wait."""
    enabled: bool = True

    @model_validator(mode="after")
    def _has_one_trigger(self) -> Self:
        if bool(self.schedule) == bool(self.webhook):
            raise ValueError("give either a schedule or a webhook")
        return self


@published_as("NewAutomation")
class CreateOrReplaceAutomationRequest(AutomationDefinition, extra="forbid"):
    """A request to create or replace an automation. An omitted secret keeps its value."""

    signing_secret: _Secret | None = Field(default=None, repr=False)
    token: _Secret | None = Field(default=None, repr=False)
    """The token for replies. With GitHub it is also used for the clone and the pull request."""


class Automation(AutomationDefinition):
    """An automation as the API returns it, without its secrets."""

    name: Name
    path: str | None = None
    """The path on the gateway that receives the automation's webhook."""
    next_run: AwareDatetime | None = None
    has_token: bool = False


@published_as("Run")
class AutomationRun(_AutomationApiModel):
    """One run of an automation."""

    id: Name
    automation: Name
    cause: str
    status: RunStatus = "queued"
    at: AwareDatetime
    """When the run was triggered."""
    conversation: Name | None = None
    result: str = ""
    """The start of the agent's final message, or what went wrong."""
    pull_request: str | None = None
    problem: str = ""
    """Why the result has not been sent back."""


@published_as("Trigger")
class RunAutomationNowRequest(_AutomationApiModel, extra="forbid"):
    """A request to run an automation now."""

    payload: dict[str, Any] = Field(default_factory=dict)
    """The values for the task's template."""


class AutomationDeleteOptions(_AutomationApiModel, extra="forbid"):
    """The options for deleting an automation."""

    active_runs: ActiveRuns | None = None
    """If this is null, an automation that has an active run is not deleted."""


class SealedSigningSecret(_AutomationApiModel):
    """A signing secret encrypted for the gateways, so that they can verify deliveries alone."""

    key: str
    """The gateways' public key."""
    sealed: str


class GatewayViewOfStoredAutomation(_AutomationApiModel):
    """The part of an automation's record that a gateway reads."""

    name: str
    address: str
    """Distinguishes this automation from an earlier one of the same name, and makes its webhook URL
    hard to guess.
    """
    definition: AutomationDefinition
    gateway_copy: SealedSigningSecret | None = None

    def lacks_copy_for(self, gateway_key: str) -> bool:
        copy = self.gateway_copy
        return bool(self.definition.webhook) and not (copy and copy.key == gateway_key)


class IncomingWebhookRequest(_AutomationApiModel):
    """An incoming webhook as it was received, before any verification."""

    automation: Name
    address: Name
    headers: dict[str, str]
    body: bytes
    at: AwareDatetime


class IncomingWebhookResponse(_AutomationApiModel):
    """The HTTP response to a webhook delivery."""

    status: int
    body: dict[str, Any]


@published_as("NewSubscription")
class CreateEventSubscriptionRequest(_AutomationApiModel, extra="forbid"):
    """A request to have events delivered to a URL."""

    url: BaseUrl
    kinds: Annotated[list[_Line], Field(max_length=100)] = Field(default_factory=list)
    """Patterns of event kinds, such as `security.*`. By default all events are delivered."""


@published_as("Subscription")
class EventWebhookSubscription(CreateEventSubscriptionRequest, extra="ignore"):
    """An event subscription and its delivery progress."""

    name: Name
    after: int
    """The `seq` up to which events have been delivered."""
    problem: str = ""
    """Why the latest attempt failed."""
    enabled: bool = True
    secret: str | None = Field(default=None, repr=False)
    """The signing secret. It is returned only when the subscription is created."""


class AutomationServiceRpcRequest(_AutomationApiModel):
    """A request to the automation service."""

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
    """A trigger that repeats an earlier request id does not start a second run."""
    gateway_key: str | None = None
    """The public key to which a webhook's signing secret is also sealed."""


class AutomationReply(_AutomationApiModel):
    """The automation service's reply to a request."""

    value: Any = None
