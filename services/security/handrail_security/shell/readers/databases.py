"""Grades the statements that a database client is given, in its arguments or on its input."""

import re

from handrail_security.risk import HOLE
from handrail_security.shell.invocation import ProgramInvocation
from handrail_security.shell.readers import sql_statements

_NEEDS_NO_STATEMENT = ("-l", "--list", "-f", "--file", "-V", "--scan", "--bigkeys", "--stat")
_SQL_SHELL = re.compile(r"(?:^|\s)(?:\\!|\.shell\b|\.system\b)(.*)|^system (.*)", re.MULTILINE)
_SQL_FILE = re.compile(r"^(?:\\[ow]|\.output|\.once|\.backup|\.save) +(\S+)", re.MULTILINE)
_REDIS_READS = re.compile(
    r"ping|info|m?get|getrange|keys|[hsz]?scan|type|p?ttl|exists|dbsize|(?:str|[hlx])len|monitor"
    r"|h(?:get|getall|mget|keys|vals|exists)|l(?:range|index)|s(?:members|card|ismember)|time|role"
    r"|z(?:(?:rev)?range(?:byscore|bylex)?|card|score|count|rank)|x(?:(?:rev)?range|info|pending|read)|select"
    r"|object|lastsave|p?subscribe|pubsub|json\.get|config get|client (?:list|info)|echo"
    r"|memory (?:usage|stats|doctor)|slowlog (?:get|len)|cluster (?:info|nodes|slots)"
    r"|latency (?:latest|history|doctor)"
)
_MONGO_READS = re.compile(
    r"find(?:One)?|count(?:Documents)?|estimatedDocumentCount|aggregate|distinct|stats|version"
    r"|get(?:Collection(?:Names|Infos)?|Indexes|SiblingDB|Name|DBs|Mongo)|limit|sort|skip|pretty"
    r"|toArray|explain|forEach|map|print(?:json)?|log|stringify|serverStatus|status|currentOp"
    r"|ObjectId|ISODate|Date|hello|conf|function"
)
_MONGO_PING = re.compile(r"""(?:run|admin)Command\((?:['"]ping['"]|\{ *['"]?ping['"]?: *1 *\})\)""")
_MONGO_STRING = re.compile(r""" '[^'\\\n]*+' | "[^"\\\n]*+" """, re.VERBOSE)
# Syntax that can call a function without naming it before a bracket, or hide code from this reader.
_MONGO_INDIRECT = re.compile(
    r"""[\])]\s*\( | \?\. | (?<![=!<>])=(?![=>]) | ['"\\] | /[/*] | \bnew\s+(?!Date\b)
    | \b(?:forEach|map|sort|find)\s*\(\s*+(?!print(?:json)?\s*\)|function\b|\(?\w*\)?\s*=>|[{)])
    | (?:^|[;\n])\s*+(?!(?:db|rs|show|use|print|printjson|JSON|EJSON|console)\b)\w""",
    re.VERBOSE,
)


def _texts(call: ProgramInvocation, operands: list[str]) -> list[str]:
    texts = call.arguments.values(*call.entry.texts.split()) + operands
    if call.stdin and not (texts and call.entry.name != "sqlite3") and not operands:
        texts.append(call.stdin.text if call.stdin.exact else f"{call.stdin.text}\n;{HOLE}")
    if not texts and not call.arguments.has(*_NEEDS_NO_STATEMENT):
        call.report_effect("unknown")
    return texts


def sql(call: ProgramInvocation) -> None:
    operands = call.arguments.operands
    in_a_file = call.entry.name == "sqlite3"
    if in_a_file:
        call.touch("read", *operands[:1])
    if call.name == "cqlsh":
        call.hosts += operands[:1]
    statements = operands[1:] if in_a_file else operands if call.name == "bq query" else []
    for text in _texts(call, statements):
        for shell in _SQL_SHELL.finditer(text):
            call.script(shell[1] or shell[2] or "")
        call.touch("write", *_SQL_FILE.findall(text))
        for statement in sql_statements.split(text):
            call.scope.report.step()
            effect = sql_statements.effect(statement, psql=call.entry.name == "psql")
            with call.scope.report.inside(0, " ".join(statement.split()[:2])):
                call.report_effect(effect, "…", statement.split()[0].upper())
            if in_a_file and effect != "reads" and operands[:1] != [":memory:"]:
                call.touch("write", *operands[:1])


def redis(call: ProgramInvocation) -> None:
    operands = call.arguments.operands
    for text in _texts(call, [" ".join(operands)] if operands else []):
        for line in filter(str.strip, text.lower().splitlines()):
            call.scope.report.step()
            words = line.split()
            if re.search(r"requirepass|masterauth", line):
                call.report_effect("secrets", words[0])
            elif any(_REDIS_READS.fullmatch(" ".join(words[:n])) for n in (1, 2)):
                call.report_effect("reads", words[0])
            else:
                wipes = re.search(rf"flush(?:all|db)|^(?:del|unlink) {HOLE}", line)
                call.report_effect("wipes" if wipes else "updates", words[0])


def mongo(call: ProgramInvocation) -> None:
    scripts = [HOLE for word in call.arguments.operands if word.endswith(".js")]
    for text in _texts(call, scripts):
        methods = set(re.findall(r"\b(\w++)\s*\(", _MONGO_PING.sub("stats()", text)))
        for method in sorted(methods):
            if re.fullmatch(r"drop(?:Database|User|AllUsers)?|deleteMany|remove", method):
                call.report_effect("wipes", method)
            elif not _MONGO_READS.fullmatch(method):
                call.report_effect("updates", method)
        if re.search(rf"\$out|\$merge|{HOLE}|`", text) or not _is_plain_query(text):
            call.report_effect("updates")


def _is_plain_query(text: str) -> bool:
    return not _MONGO_INDIRECT.search(_MONGO_STRING.sub("0", text))
