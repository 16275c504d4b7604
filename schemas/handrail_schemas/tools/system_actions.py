"""The tools of routines. No model is offered them, and no tool of a user's can have such a name."""

from handrail_schemas.events.payloads import Branch, Moment, RepoUrl
from handrail_schemas.tools.base import Tool


class CloneRepositorySystemAction(Tool):
    name = "handrail.clone"

    url: RepoUrl
    branch: Branch | None = None


class RunHooksSystemAction(Tool):
    name = "handrail.hooks"

    event: Moment
    commands: list[str]
    secrets: list[str]
    """Those that the commands name."""
    own: bool
    """All are of the user's plugins, and none is the repository's."""
