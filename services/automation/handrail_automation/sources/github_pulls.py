"""Turns a conversation's changes into a branch and a pull request, from outside the sandbox.

Each commit names the snapshot that it was made from. So no commit is made twice, and the next one
holds only what has changed since, on top of whatever people have pushed meanwhile.
"""

import re
from base64 import b64encode

from handrail_automation import http_client
from handrail_automation.sources.base import (
    AutomationPullRequestChanges,
    Json,
    inert_markdown,
    text_at,
)
from handrail_automation.sources.github_api import GitHubRepositoryClient
from handrail_schemas.errors import one_line
from handrail_schemas.rpc.files import ChangedFileForPullRequestCommit

BRANCH = "handrail/"
TRAILER = "Handrail-Snapshot"
INLINE_BYTES = 100_000
_TRAILER = re.compile(rf"^{TRAILER}: (sha256:[0-9a-f]{{64}})\Z", re.MULTILINE)


async def propose(
    repository: GitHubRepositoryClient, changes: AutomationPullRequestChanges, body: str
) -> str | None:
    branch, title = BRANCH + changes.conversation, inert_markdown(one_line(changes.title, 70))
    head = text_at(await repository.get(f"git/ref/heads/{branch}"), "object", "sha")
    pushed = await _last_pushed(repository, head) if head else None
    cloned, edits = await changes.edits(pushed)
    if edits:
        if not (parent := head or cloned):
            raise http_client.PermanentHttpError(
                "The commit that was cloned is not known, so there is no branch."
            )
        commit = await _commit(
            repository, parent, edits, f"{title}\n\n{TRAILER}: {changes.snapshot}"
        )
        if head:
            await repository.write(f"git/refs/heads/{branch}", "PATCH", sha=commit)
        else:
            await repository.write("git/refs", ref=f"refs/heads/{branch}", sha=commit)
    elif not head:
        return None
    owner = repository.name.partition("/")[0]
    for pull in await repository.get("pulls", head=f"{owner}:{branch}", state="all") or ():
        if text_at(pull, "state") == "open" or (not edits and text_at(pull, "head", "sha") == head):
            return text_at(pull, "html_url")
    base = changes.branch or text_at(await repository.get(""), "default_branch")
    return text_at(
        await repository.write("pulls", title=title, head=branch, base=base, body=body), "html_url"
    )


async def _last_pushed(repository: GitHubRepositoryClient, head: str) -> str | None:
    async for commit in repository.paginate("commits", sha=head):
        if match := _TRAILER.search(text_at(commit, "commit", "message").strip()):
            return match[1]
    return None


async def _commit(
    repository: GitHubRepositoryClient,
    parent: str,
    edits: list[ChangedFileForPullRequestCommit],
    message: str,
) -> str:
    base = text_at(await repository.get(f"git/commits/{parent}"), "tree", "sha")
    if not base:
        raise http_client.PermanentHttpError(f"GitHub no longer has the commit {parent}.")
    entries = [await _entry(repository, edit) for edit in edits]
    tree = text_at(await repository.write("git/trees", base_tree=base, tree=entries), "sha")
    return text_at(
        await repository.write("git/commits", message=message, tree=tree, parents=[parent]), "sha"
    )


async def _entry(repository: GitHubRepositoryClient, edit: ChangedFileForPullRequestCommit) -> Json:
    entry: Json = {"path": edit.path, "mode": edit.mode, "type": "blob"}
    if edit.data is None:
        return entry | {"sha": None}
    text = edit.data.decode(errors="replace")
    if 0 < len(edit.data) <= INLINE_BYTES and not {"\0", "\ufffd"} & set(text):
        return entry | {"content": text}
    blob = await repository.write(
        "git/blobs", content=b64encode(edit.data).decode(), encoding="base64"
    )
    return entry | {"sha": text_at(blob, "sha")}
