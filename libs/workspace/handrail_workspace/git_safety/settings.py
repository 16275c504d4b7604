"""Classifies git settings: which are harmless, and which name a file that git runs."""

import re
from collections.abc import Iterable

from handrail_workspace.git_safety.host_git import ParsedGitConfigEntry

_HARMLESS = re.compile(
    r"""core\.(?:repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|autocrlf
        |eol|safecrlf|precomposeunicode|quotepath|longpaths|abbrev|compression|whitespace
        |sparsecheckout|sparsecheckoutcone|untrackedcache|sharedrepository)
    | extensions\.(?:objectformat|refstorage|partialclone|worktreeconfig|relativeworktrees)
    | user\.(?:name|email) | init\.defaultbranch | index\.(?:sparse|version) | color\.[\w.]+
    | remote\..+\.(?:url|pushurl|fetch|push|mirror|tagopt|prune|promisor|partialclonefilter)
    | branch\..+\.(?:remote|pushremote|merge|rebase|description|vscode-merge-base)
    | submodule\.(?:active|.+\.(?:url|active|branch)) | pull\.(?:rebase|ff) | fetch\.prune
    | push\.(?:default|autosetupremote) | (?:commit|tag)\.gpgsign | merge\.(?:ff|conflictstyle)
    | advice\.\w+ | gc\.(?:auto|autodetach) | maintenance\.auto | rerere\.enabled
    | lfs\.repositoryformatversion""",
    re.VERBOSE,
)
_NAMES_A_HELPER = re.compile(r"-|[^/]*::|(?!(?:https?|ssh|git|file)://)[\w+.-]+://")
_COMMANDS = re.compile(
    r"""core\.(?:fsmonitor|pager|editor|sshcommand|askpass|gitproxy|alternaterefscommand)
    | (?:pager|alias)\..+ | sequence\.editor | interactive\.difffilter | diff\.external
    | .+\.(?:helper|textconv|command|cmd|clean|smudge|process|driver|program|uploadpack|receivepack)
    """,
    re.VERBOSE,
)
_INTERPRETER = re.compile(r"(?:.*/)?(?:env|(?:ba|da|z)?sh|python[\d.]*|node|ruby|perl)|-.*")
_INCLUDE = re.compile(r"include\.path|includeif\..+\.path")


def is_harmless(setting: ParsedGitConfigEntry) -> bool:
    """Whether a setting runs nothing. Its value matters, as a remote can name a helper program."""
    return bool(_HARMLESS.fullmatch(setting.key)) and not _NAMES_A_HELPER.match(setting.value or "")


def is_include(setting: ParsedGitConfigEntry) -> bool:
    """Whether a setting includes a file. A condition is ignored, as the agent could meet it."""
    return bool(setting.value and _INCLUDE.fullmatch(setting.key))


def program_file(setting: ParsedGitConfigEntry) -> str | None:
    """The path of the program or the script that the setting runs, if it gives one."""
    command = setting.value or ""
    if not _COMMANDS.fullmatch(setting.key):
        return None
    if setting.key.startswith("alias.") and not command.startswith("!"):
        return None
    for index, word in enumerate(re.findall(r"""[^\s"';|&!]+""", command)):
        if not _INTERPRETER.fullmatch(word):
            return word if "/" in word or (index > 0 and "." in word) else None
    return None


def as_file(settings: Iterable[ParsedGitConfigEntry]) -> str:
    lines, last = [], ""
    for key, value in settings:
        head, _, name = key.rpartition(".")
        section, dot, subsection = head.partition(".")
        if head != last:
            lines.append(f"[{section} {git_quoted(subsection)}]" if dot else f"[{section}]")
        lines.append(f"\t{name}" if value is None else f"\t{name} = {git_quoted(value)}")
        last = head
    return "".join(f"{line}\n" for line in lines)


def git_quoted(text: str) -> str:
    """Quote text as git reads it in a configuration file, and where it expects a path."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
