"""Types the tutorial's commands on a terminal, and compares what they print with the page."""

import re
import shlex
import sys
from pathlib import Path

import pexpect

from tests.support import ROOT

# Installing is left to test_install.py, so this starts at the second section.
PAGE = (ROOT / "docs/tutorial.md").read_text().partition("\n## 2. ")[2]
BLOCKS = re.findall(r"^```(.+?)\n(.*?)^```", PAGE, re.M | re.S)
SAMPLE_ID = "5b3130da1bebef04"
QUESTION = "or what to do instead:"
SLOW_START_NOTICE = re.compile("Waiting for the sandbox to start|Recording the workspace")
"""The notices that appear only if a machine is busy."""


def steps():
    """Return each command with its output, which follows it in its block or in a `text` block."""
    found = []
    for info, text in BLOCKS:
        if info == "console":
            found += re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M)
        elif info == "text":
            found[-1] = (found[-1][0], text)
    assert found
    return found


def matches(expected, printed):
    """Return whether the output matches. `...` matches any text, and white space is ignored."""
    pattern = ".*".join(re.escape("".join(part.split())) for part in expected.split("..."))
    return re.fullmatch(pattern, "".join(printed.split())) is not None


def test_the_tutorials_commands_print_what_the_page_shows(cli, tmp_path):
    (programs := tmp_path / "programs").mkdir()
    for name, command in {"handrail": cli.command, "python": [sys.executable]}.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (programs / name).chmod(0o755)
    (folder := tmp_path / "handrail-tutorial").mkdir()
    [program] = [text for info, text in BLOCKS if info == "py tutorial"]
    (folder / "scripted.py").write_text(program)
    cli.env |= {"PATH": f"{programs}:{cli.env['PATH']}", "TMPDIR": str(tmp_path)}
    cli.command = ["sh", "-c"]

    conversation_id = SAMPLE_ID
    for typed, expected in steps():
        command = typed.replace("~/handrail-tutorial", str(folder))
        if command.startswith("cd "):
            cli.process_options["cwd"] = Path(command.removeprefix("cd "))
            continue
        # A dumb terminal gets no spinner between the lines.
        child = cli.terminal(f"export TERM=dumb; {command.replace(SAMPLE_ID, conversation_id)}")
        printed = ""
        if QUESTION in expected:
            child.expect_exact(QUESTION)
            printed = child.before + QUESTION
            child.sendline("y")
        child.expect(pexpect.EOF)
        child.close()
        printed = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", printed + child.before)
        printed = SLOW_START_NOTICE.sub("", printed)
        assert child.exitstatus == 0, printed
        if "handrail run" in command:
            conversation_id = printed.split()[0]
        assert matches(expected.replace(SAMPLE_ID, conversation_id), printed), printed
