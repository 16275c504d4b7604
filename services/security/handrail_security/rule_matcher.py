"""Finds the policy rules that match a call.

A rule that asks or denies applies if any part of the call matches. A rule that allows covers only
the parts that it names, so that `git push; rm -rf ~` is not let through as a push.
"""

import glob
import posixpath
import re
import shlex
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from handrail_schemas import tools
from handrail_schemas.events.payloads import Decision
from handrail_schemas.policy.patterns import covers
from handrail_schemas.policy.policy_file import PolicyRule
from handrail_security.analyzer import RiskAnalysis, analyze
from handrail_security.positions import Positions
from handrail_security.risk import PathAccess, RiskFinding

Words = tuple[str | None, ...]
MOST_COMMANDS = 200  # a call with more commands is not split up to find its allowed parts


class DenyOrAskPolicyRuleMatch(NamedTuple):
    """A rule that matches a call and denies it or asks for approval."""

    decision: Decision
    rule: PolicyRule
    positions: Positions
    """The position of the first command or path that the rule matches."""


def restricting_rules(
    rules: Iterable[PolicyRule], tool: tools.Tool, analysis: RiskAnalysis, workspace: str
) -> list[DenyOrAskPolicyRuleMatch]:
    """Find the rules that ask or deny. A match that depends on a computed word only asks."""
    found: list[DenyOrAskPolicyRuleMatch] = []
    for rule in rules:
        if rule.decision == "allow" or not _is_for(rule, tool):
            continue
        named = (each for each in analysis.paths if _names(rule, each, workspace))
        path = next(named, None) if rule.path else None
        if rule.path and not path:
            continue
        fits = {
            _matches_loosely(_words(each), words): analysis.positions.get(words, ())
            for each in rule.command
            for words in reversed(analysis.commands)
        }
        if not rule.command:
            found.append(
                DenyOrAskPolicyRuleMatch(
                    rule.decision, rule, analysis.positions[path] if path else ()
                )
            )
        elif True in fits:
            found.append(DenyOrAskPolicyRuleMatch(rule.decision, rule, fits[True]))
        elif None in fits:
            found.append(DenyOrAskPolicyRuleMatch("ask", rule, fits[None]))
    return found


def allowing_rule(
    rules: Iterable[PolicyRule], tool: tools.Tool, analysis: RiskAnalysis, workspace: str
) -> tuple[PolicyRule, list[RiskFinding]] | None:
    """Return a rule that allows all or part of the call, and the findings that remain uncovered."""
    named: dict[Words, PolicyRule] = {}
    for rule in rules:
        if rule.decision != "allow" or not _is_for(rule, tool):
            continue
        if rule.path and not (
            analysis.paths and all(_names(rule, each, workspace) for each in analysis.paths)
        ):
            continue
        if not rule.command and isinstance(tool, tools.McpServerPolicyCheckSystemAction):
            if tool.server.own and not rule.path:  # a repository may give its servers any name
                return rule, []
        elif not rule.command and (not rule.path or isinstance(tool, tools.BaseFileAccessTool)):
            # Other tools can do more than their paths show, so a path alone does not allow them.
            return rule, []
        for words in analysis.commands:
            if any(_matches_exactly(_words(each), words) for each in rule.command):
                named[words] = rule
    if not named or len(analysis.commands) > MOST_COMMANDS:
        return None
    excused = {finding for words in named for finding in _alone(words, workspace)}
    rest = [
        f for words in analysis.commands if words not in named for f in _alone(words, workspace)
    ]
    return next(iter(named.values())), rest + [f for f in analysis.findings if f not in excused]


def _alone(words: Words, workspace: str) -> Sequence[RiskFinding]:
    text = " ".join('"$computed"' if word is None else shlex.quote(word) for word in words)
    return analyze(tools.TerminalTool.model_construct(command=text), workspace).findings


def _is_for(rule: PolicyRule, tool: tools.Tool) -> bool:
    """Whether a rule applies to a tool.

    Python, hooks and a repository's MCP server run commands, so a rule that restricts the terminal
    restricts them too.
    """
    foreign = tools.starts_repository_server(tool)
    runs = foreign or isinstance(tool, tools.PythonTool | tools.RunHooksSystemAction)
    names = [tool.name]
    if runs and rule.decision != "allow":
        names.append(tools.TerminalTool.name)
    return not rule.host and any(tools.is_among(name, rule.tool or None) for name in names)


def _names(rule: PolicyRule, access: PathAccess, workspace: str) -> bool:
    # A path that may not be read may not be written either, as an edit shows what it changes.
    applies = {"write": access.writes, "read": rule.decision != "allow" or not access.writes}
    if not applies.get(rule.access or "", True):
        return False
    return any(covers(pattern, access.path, workspace) for pattern in rule.path)


def _words(pattern: str) -> list[str]:
    program, *rest = shlex.split(pattern) or [""]
    return [posixpath.basename(program), *rest]


def _matches_exactly(pattern: list[str], words: Words) -> bool:
    """Match word for word, unless the pattern ends in `...`. `*` matches no option or refspec."""
    if pattern[-1] == "...":
        pattern = pattern[:-1] + list(map(glob.escape, map(str, words[len(pattern) - 1 :])))
    if None in words or len(words) != len(pattern):
        return False
    return all(
        fnmatchcase(word, each)
        and word.count(":") == each.count(":")
        and word.startswith(("-", "+")) == each.startswith(("-", "+"))
        for each, word in zip(pattern, map(str, words), strict=True)
    )


def _matches_loosely(pattern: list[str], words: Words) -> bool | None:
    """Match the pattern's operands first and in order, and its flags anywhere.

    None means that the answer depends on a computed word.
    """
    pattern = [each for each in pattern if each != "..."] or ["*"]
    if not words or (words[0] is not None and not fnmatchcase(words[0], pattern[0])):
        return False
    operands = [word for word in words[1:] if word is None or not word.startswith("-")]
    for at, wanted in enumerate(each for each in pattern[1:] if not each.startswith("-")):
        if at == len(operands):
            return None if words[0] is None else False
        if (operand := operands[at]) is None:
            return None
        if not fnmatchcase(operand, wanted):
            return None if words[0] is None else False
    if words[0] and all(_has(words, flag) for flag in pattern if flag.startswith("-")):
        return True
    return None if None in words else False


def _has(words: Words, flag: str) -> bool:
    given = [word.partition("=")[0] for word in words if word and word.startswith("-")]
    letters = {letter for word in given if re.fullmatch(r"-\w+", word) for letter in word[1:]}
    short = re.fullmatch(r"-\w+", flag) and set(flag[1:]) <= letters
    return bool(short) or any(fnmatchcase(word, flag) for word in (*given, *filter(None, words)))
