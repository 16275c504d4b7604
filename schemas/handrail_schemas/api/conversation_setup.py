"""The settings that an API client or an automation may request for a new conversation."""

from typing import TYPE_CHECKING, Annotated

from pydantic import ConfigDict, Field, create_model

from handrail_schemas.base_model import LazyPydanticModel, field_docstrings
from handrail_schemas.events.payloads import (
    Branch,
    ConversationSettings,
    Digest,
    DriverName,
    ImageName,
    ModelName,
    Name,
    Plugins,
    RepoUrl,
    SandboxName,
    SecretName,
    ToolNames,
)
from handrail_schemas.limits import SECRETS
from handrail_schemas.published_names import published_as

# A request's conversation settings all default to None, which stands for the installation's value.
# A type checker cannot follow a class that is built at run time, and no code reads them by name.
if TYPE_CHECKING:
    _OptionalSettings = LazyPydanticModel
else:
    _docstrings = field_docstrings(ConversationSettings)
    _OptionalSettings = create_model(
        "_OptionalSettings",
        __base__=LazyPydanticModel,
        **{
            name: (field.rebuild_annotation() | None, Field(None, description=_docstrings[name]))
            for name, field in ConversationSettings.model_fields.items()
        },
    )


@published_as("Setup")
class NewConversationSettings(_OptionalSettings):
    """The settings for a new conversation. Omitted ones take the installation's defaults."""

    model_config = ConfigDict(extra="forbid", defer_build=False)

    workspace: Annotated[str, Field(pattern="^/", max_length=4096)] | None = None
    """A folder on the runtime's host, under HANDRAIL_WORKSPACE_ROOT. Without it or `upload`, the
    agent gets an empty one."""
    upload: Digest | None = None
    """A snapshot to work on a copy of. `workspace` is then only where the agent sees it."""
    repo: RepoUrl | None = None
    """A git repository to clone, instead of `workspace` or `upload`. Its token is the secret
    REPO_TOKEN.
    """
    branch: Branch | None = None
    hooks: bool | None = None
    plugins: Plugins | None = None
    """Plugins in addition to the gateway's own. Store each as a blob first."""
    checkpoints: bool | None = None
    agent: Name | None = None
    """An external agent that the runtime offers, to use instead of Handrail's own."""
    model: ModelName | None = None
    driver: DriverName | None = None
    sandbox: SandboxName | None = None
    image: ImageName | None = None
    """Implies the `docker` sandbox. The runtime's operator must have allowed it."""
    saved_secrets: Annotated[list[SecretName], Field(max_length=SECRETS)] = Field(
        default_factory=list
    )
    """The names of the tenant's saved secrets that the conversation gets."""
    unattended: bool | None = None
    guidance: bool | None = None
    tools: ToolNames | None = None
