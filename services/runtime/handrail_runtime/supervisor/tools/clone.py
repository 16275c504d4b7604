"""Clones the conversation's repository, inside the sandbox and through its proxy.

The clone therefore reads no path of the host's, and reaches only hosts that have had a verdict. Git
gets the token from a credential helper, which reads it from the environment and answers for one
origin only.
"""

import re
from urllib.parse import urlsplit

from handrail_runtime.supervisor.context import ExecutorResult, ToolContext
from handrail_runtime.supervisor.processes.long_scripts import run_script
from handrail_runtime.supervisor.tools.registry import executes
from handrail_schemas import tools
from handrail_schemas.errors import one_line
from handrail_schemas.limits import CLONE_SECONDS
from handrail_schemas.policy.secrets import REPO_TOKEN

ANY_USER = "x-access-token"

# The script is safe to run after an attempt that was cut short at any point.
_CLONE = r"""
exec 2>&1
command -v git >/dev/null || { echo "fatal: the sandbox has no git"; exit 1; }
unset NO_PROXY no_proxy
answer='!f() { printf "username=%s\npassword=%s\n" "$LOGIN" "$PASSWORD"; }; f'
[ -z "$PASSWORD" ] || set -- -c credential.helper= -c "credential.$ORIGIN.helper=$answer"
rm -rf .git .handrail-clone
git "$@" clone --progress --no-checkout ${BRANCH:+"--branch=$BRANCH"} -- "$URL" .handrail-clone &&
    mv .handrail-clone/.git . && rmdir .handrail-clone && git "$@" reset --quiet --hard || exit
[ ! -e .gitmodules ] || git "$@" submodule --quiet update --init --recursive --force ||
    echo "Handrail: Not all submodules could be cloned."
git log -1 --format='Handrail: At %h (%D): %s' 2>/dev/null || echo "Handrail: It is empty."
"""
_TELLING = re.compile(r"(fatal|error|remote): (?!.*\d+%|Enumerating|Total)")
_ASKED = re.compile(r"could not read (Username|Password)|Authentication failed|error: 40[13]")


@executes(tools.CloneRepositorySystemAction)
class GitCloneExecutor:
    """Runs `git clone` in the sandbox, and explains a failure in one line."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context

    async def __call__(self, call: tools.CloneRepositorySystemAction) -> ExecutorResult:
        context, url = self._context, urlsplit(call.url)
        token = context.bound.get(REPO_TOKEN, "")
        login, _, password = token.partition(":") if ":" in token else (ANY_USER, "", token)
        env = {"URL": call.url, "BRANCH": call.branch or "", "LOGIN": login, "PASSWORD": password}
        env |= {"ORIGIN": f"{url.scheme}://{url.netloc}", "GIT_ALLOW_PROTOCOL": "http:https"}
        context.proxy.refusal = ""
        ran = await run_script(context, _CLONE, CLONE_SECONDS, env | {"LC_ALL": "C"})
        lines = ran.shown.text().split("\n")
        if ran.status == 0:
            reported = [line for line in lines if line.startswith(("Handrail: ", "fatal: "))]
            return ExecutorResult(
                "done", "\n".join(line.partition(": ")[2] for line in reported), 0
            )
        if ran.timed_out:
            return ExecutorResult("timeout", f"it took over {CLONE_SECONDS:,} seconds.")
        if context.interrupted.is_set():
            return ExecutorResult("interrupted", notes=["Interrupted by the user."])
        cause = context.proxy.refusal.rstrip(".") or _cause(lines, has_token=bool(token))
        return ExecutorResult("done", f"{cause}.", ran.status or 1)


def _cause(lines: list[str], has_token: bool) -> str:
    relevant_lines = [line for line in lines if _TELLING.match(line)] or lines[-3:]
    message = (
        one_line(" ".join(relevant_lines).replace("fatal: ", "")).rstrip(".") or "git was killed"
    )
    if not _ASKED.search(message):
        return message
    if has_token:
        return f"the server refused the token in {REPO_TOKEN} ({message})"
    return f"the server asks for a login. Give a token with --secret {REPO_TOKEN}"
