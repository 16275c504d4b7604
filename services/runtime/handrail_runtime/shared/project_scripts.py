"""Turns a project's set-up script or git hook into shell code."""

import shlex


def as_code(text: str) -> str:
    """Return shell code that runs a repository's script, in the version that is on the log.

    `$0` must name the script's file. If that file is unchanged it is used itself, because a script
    may look for files beside it.
    """
    first = text.partition("\n")[0]
    words = first[2:].split() if first.startswith("#!") else ["bash"]
    if {"bash", "sh"}.isdisjoint(word.rpartition("/")[2] for word in words):
        start = shlex.join(words)
    else:
        options = [word for word in words if word.startswith("-") and word != "-S"]
        start = f"set {shlex.join(options)}; ." if options else "."
    return f"""__text={shlex.quote(text)} __file=$0
[ "$(cat "$0" 2>/dev/null)" = "$__text" ] || {{
    __file=$(mktemp) && printf '%s\\n' "$__text" >"$__file" || exit
}}
{start} "$__file"
"""
