"""GitHub's webhooks, and comments on the issue or pull request.

A delivery arrives here after `handrail_schemas.api.webhook_signatures` has verified its signature.
"""

import re
from urllib.parse import urlsplit

from handrail_automation.sources import github_pulls
from handrail_automation.sources.base import (
    MARK,
    AutomationPullRequestChanges,
    BaseVendorWebhookAndReplyAdapter,
    Json,
    ResolvedWebhookRepoAndConversation,
    Thread,
    WebhookEvent,
    inert_markdown,
    text_at,
)
from handrail_automation.sources.github_api import GitHubRepositoryClient
from handrail_schemas.api.automations import IncomingWebhookRequest
from handrail_schemas.formats.json_values import digest
from handrail_schemas.policy.secrets import REPO_TOKEN


class GitHubWebhookAndReplyAdapter(BaseVendorWebhookAndReplyAdapter):
    """Parses GitHub's webhooks, and replies with comments and pull requests."""

    api_url = "https://api.github.com"
    _repository: GitHubRepositoryClient | None = None

    @staticmethod
    def read(delivery: IncomingWebhookRequest, payload: Json) -> WebhookEvent | Json:
        if (event := delivery.headers.get("x-github-event", "")) == "ping":
            return {"ignored": "It is a ping."}
        topic = payload.get("issue") or payload.get("pull_request")
        text = text_at(payload.get("comment") or payload.get("review") or topic, "body")
        name, number = text_at(payload, "repository", "full_name"), text_at(topic, "number")
        thread = {"repository": name, "clone_url": text_at(payload, "repository", "clone_url")}
        if number.isdecimal():
            thread |= {"id": f"{name}#{number}", "number": number, "title": text_at(topic, "title")}
            is_pull = "pull_request" in payload or text_at(topic, "pull_request", "url")
            if is_pull:
                thread["pull"] = "yes"
        return WebhookEvent(
            key=digest(delivery.body),  # The delivery id is unsigned, so a replay could change it.
            event=".".join(filter(None, [event, text_at(payload, "action")])),
            sender=text_at(payload, "sender", "login"),
            title=text_at(topic, "title"),
            text=text,
            thread=thread if re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", name, re.ASCII) else {},
            ours=MARK in text or _is_about_our_branch(payload),
        )

    async def locate(self, thread: Thread) -> ResolvedWebhookRepoAndConversation:
        """Find the repository, and for Handrail's own pull request the conversation behind it."""
        setup, ours = {"repo": thread["clone_url"]}, None
        if self.token and "pull" in thread:
            head = (await self._of(thread).get(f"pulls/{thread['number']}") or {}).get("head")
            if text_at(head, "repo", "full_name") == thread["repository"]:
                setup["branch"] = branch = text_at(head, "ref")
                if branch.startswith(github_pulls.BRANCH):
                    ours = branch.removeprefix(github_pulls.BRANCH)
        # Whoever can sign a payload chooses the clone URL, and must not get the token that way.
        trusted = self.token and _site(thread["clone_url"]) == _site(self.url)
        return ResolvedWebhookRepoAndConversation(
            setup, ours, {REPO_TOKEN: self.token} if trusted else {}
        )

    async def propose(
        self, thread: Thread, changes: AutomationPullRequestChanges, result: str
    ) -> str | None:
        if changes.repo != thread["clone_url"]:
            return None
        reference = f"\n\nFor #{thread['number']}." if "number" in thread else ""
        body = f"{inert_markdown(result)}{reference}\n\n{MARK}{changes.conversation} -->"
        return await github_pulls.propose(self._of(thread), changes, body)

    async def reply(self, thread: Thread, mark: str, text: str) -> None:
        if "number" not in thread:
            return
        repository, path = self._of(thread), f"issues/{thread['number']}/comments"
        async for comment in repository.paginate(path):
            if text_at(comment, "body").endswith(f"{MARK}{mark} -->"):
                return
        await repository.write(path, body=f"{inert_markdown(text)}\n\n{MARK}{mark} -->")

    def _of(self, thread: Thread) -> GitHubRepositoryClient:
        self._repository = self._repository or GitHubRepositoryClient(self, thread["repository"])
        return self._repository


def _site(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, (parts.hostname or "").removeprefix("api.")


def _is_about_our_branch(payload: Json) -> bool:
    """Detect Handrail's own pushes and their checks, which come unmarked as the token's owner."""
    branches = [text_at(payload, "ref").removeprefix("refs/heads/")]
    for kind in ("workflow_run", "workflow_job", "check_suite"):
        branches.append(text_at(payload, kind, "head_branch"))
    branches.append(text_at(payload, "check_run", "check_suite", "head_branch"))
    return any(each.startswith(github_pulls.BRANCH) for each in branches)
