"""Works out which tools a hook's matcher selects, and by which name the hook knows each one."""

import re

from handrail_runtime.project_config.syntax.front_matter import ConfigFileError
from handrail_schemas.fold.hooks import READS, WRITES, compiled, matches
from handrail_schemas.limits import MATCHER_CHARS
from handrail_schemas.tools import ALIASES, TOOLS, FileEditorTool, FinishTool

ANY = ".*"
_EDITS = ("file_editor.create", "file_editor.str_replace", "file_editor.insert")
_CLAUDE_CODE = {kind: names for tool in TOOLS.values() for kind, names in tool.hook_names.items()}


def pattern_of(matcher: str) -> str:
    """Returns a matcher's regular expression. Plain names between bars must match whole."""
    if matcher in ("", "*", ANY):
        return ANY
    if len(matcher) > MATCHER_CHARS:
        raise ConfigFileError(f"a matcher is over {MATCHER_CHARS} characters")
    if re.match(r"\w+\((?!.*\|)[^()]*[ :*/.][^()]*\)$", matcher):
        raise ConfigFileError(
            f"the matcher {matcher} must name a tool, and not what the tool is given"
        )
    if re.fullmatch(r"[\w\s|,-]+", matcher):
        pattern = f"(?i)^(?:{'|'.join(re.findall(r'[^ |,]+', ' '.join(matcher.split())))})$"
    else:
        matcher = re.sub(r"^/(.+)/$", r"\1", matcher)
        pattern = f"(?:{matcher})|(?i:^(?:{matcher})$)"
    if not compiled(pattern):
        raise ConfigFileError(
            f"the matcher {matcher} is no regular expression, or it looks ahead or back"
        )
    return pattern


def tool_names(matcher: str, theirs_first: bool, guard: bool) -> dict[str, str]:
    """`theirs_first` is for a hook that was most likely written for Claude Code."""
    pattern, names = pattern_of(matcher), {}
    for kind in dict.fromkeys([*_CLAUDE_CODE, *TOOLS]):
        ours, theirs = kind.partition(".")[0], _CLAUDE_CODE.get(kind, ())
        known = [*theirs, ours] if theirs_first else [ours, *theirs]
        known += [other for other, name in ALIASES.items() if name == ours]
        if kind != FileEditorTool.name and (found := [n for n in known if matches(pattern, n)]):
            names[kind] = next((name for name in found if name in matcher), found[0])
    if FinishTool.name not in matcher.lower():
        names.pop(FinishTool.name, None)  # The Stop event covers finishing.
    if guard and pattern != ANY:
        equivalents = {"python": ["terminal"], READS: ["file_editor.view"], WRITES: list(_EDITS)}
        for kind, others in equivalents.items():
            for other in filter(names.__contains__, others):
                names.setdefault(kind, names[other])
    return names


def source_names(matcher: str) -> dict[str, str]:
    """Returns the session sources that the matcher of a SessionStart hook selects."""
    return {name: name for name in ("startup", "resume") if matches(pattern_of(matcher), name)}
