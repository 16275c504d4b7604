"""GitHub's webhooks, and comments on the issue or pull request."""

import re
from urllib.parse import urlsplit

from handrail_automation.sources import github_pulls
from handrail_automation.sources.base import (
    MARK,
    Changes,
    Happening,
    Json,
    Source,
    Thread,
    Whereabouts,
    at,
    inert,
)
from handrail_automation.sources.github_api import Repository
from handrail_schemas.automations import Delivery
from handrail_schemas.secrets import REPO_TOKEN
from handrail_schemas.values import digest


class GitHub(Source):
    """Parses GitHub's webhooks, and replies with comments and pull requests."""

    api_url = "https://api.github.com"
    _repository: Repository | None = None

    @staticmethod
    def read(delivery: Delivery, payload: Json) -> Happening | Json:
        if (event := delivery.headers.get("x-github-event", "")) == "ping":
            return {"ignored": "It is a ping."}
        topic = payload.get("issue") or payload.get("pull_request")
        text = at(payload.get("comment") or payload.get("review") or topic, "body")
        name, number = at(payload, "repository", "full_name"), at(topic, "number")
        thread = {"repository": name, "clone_url": at(payload, "repository", "clone_url")}
        if number.isdecimal():
            thread |= {"id": f"{name}#{number}", "number": number, "title": at(topic, "title")}
            is_pull = "pull_request" in payload or at(topic, "pull_request", "url")
            if is_pull:
                thread["pull"] = "yes"
        return Happening(
            key=digest(delivery.body),  # The delivery id is unsigned, so a replay could change it.
            event=".".join(filter(None, [event, at(payload, "action")])),
            sender=at(payload, "sender", "login"),
            title=at(topic, "title"),
            text=text,
            thread=thread if re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", name, re.ASCII) else {},
            ours=MARK in text or _is_about_our_branch(payload),
        )

    async def locate(self, thread: Thread) -> Whereabouts:
        """Find the repository, and for Handrail's own pull request the conversation behind it."""
        setup, ours = {"repo": thread["clone_url"]}, None
        if self.token and "pull" in thread:
            head = (await self._of(thread).get(f"pulls/{thread['number']}") or {}).get("head")
            if at(head, "repo", "full_name") == thread["repository"]:
                setup["branch"] = branch = at(head, "ref")
                if branch.startswith(github_pulls.BRANCH):
                    ours = branch.removeprefix(github_pulls.BRANCH)
        # Whoever can sign a payload chooses the clone URL, and must not get the token that way.
        trusted = self.token and _site(thread["clone_url"]) == _site(self.url)
        return Whereabouts(setup, ours, {REPO_TOKEN: self.token} if trusted else {})

    async def propose(self, thread: Thread, changes: Changes, result: str) -> str | None:
        if changes.repo != thread["clone_url"]:
            return None
        about = f"\n\nFor #{thread['number']}." if "number" in thread else ""
        body = f"{inert(result)}{about}\n\n{MARK}{changes.conversation} -->"
        return await github_pulls.propose(self._of(thread), changes, body)

    async def reply(self, thread: Thread, mark: str, text: str) -> None:
        if "number" not in thread:
            return
        repository, path = self._of(thread), f"issues/{thread['number']}/comments"
        async for comment in repository.each(path):
            if at(comment, "body").endswith(f"{MARK}{mark} -->"):
                return
        await repository.write(path, body=f"{inert(text)}\n\n{MARK}{mark} -->")

    def _of(self, thread: Thread) -> Repository:
        self._repository = self._repository or Repository(self, thread["repository"])
        return self._repository


def _site(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, (parts.hostname or "").removeprefix("api.")


def _is_about_our_branch(payload: Json) -> bool:
    """Detect Handrail's own pushes and their checks, which come unmarked as the token's owner."""
    branches = [at(payload, "ref").removeprefix("refs/heads/")]
    for kind in ("workflow_run", "workflow_job", "check_suite"):
        branches.append(at(payload, kind, "head_branch"))
    branches.append(at(payload, "check_run", "check_suite", "head_branch"))
    return any(each.startswith(github_pulls.BRANCH) for each in branches)
