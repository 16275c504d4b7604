"""Grades the statements that a database client is given, in its arguments or on its input."""

import re

from handrail_security.risk import HOLE
from handrail_security.shell.call import Call

_NEEDS_NO_STATEMENT = ("-l", "--list", "-f", "--file", "-V", "--scan", "--bigkeys", "--stat")
_SQL_NOISE = re.compile(r"'(?:[^']|'')*+'|\"[^\"]*+\"|`[^`]*+`|--[^\n]*+|/\*(?!!)[^*]*+\*/")
_SQL_READS = re.compile(
    r"(?:select|with|show|explain|describe|desc|values|table|use|begin|commit|rollback|end|from"
    r"|summarize|start transaction|set (?!global|persist|password)|pragma [\w.]+(?: ?\(.*\))?$)\b"
    r"|\\(?:d\w*|l|list|x|c|connect|conninfo|timing|pset|echo|q|z|sf|a|t|g$)(?:\b|$)"
    r"|\.(?:tables|schema|fullschema|indexes|indices|databases|headers?|mode|width|dump|quit|exit)"
    r"|pragma \w+$"
)
_SQL_WIPES = re.compile(
    r"\b(?:drop (?!index|view|trigger|constraint|not null|default)|truncate\b(?! ?\()|delete from)"
    r"|^delete\b|^update (?!.*\bwhere\b)|\\gexec"
)
_SQL_WRITES = re.compile(
    r"\b(?:insert|update|merge|into|create|alter|replace(?! ?\()|grant|revoke|setval|nextval)\b"
    r"|\b(?:pg_(?:terminate|cancel|reload|drop|create|promote|switch|stat_reset)\w*|dblink\w*"
    r"|lo_\w+|set_config|writefile|load_extension|edit) ?\("
)
_SQL_SECRETS = re.compile(r"\b(?:pg_shadow|pg_authid|authentication_string|pg_read_file|load_file)")
_SQL_CALL = re.compile(
    r"(?:\b|_)(?:delete|drop|purge|create|refresh|reset|add|remove|run|archive|clean|update|insert)"
    r"\w{0,60}\("
)
_SQL_SHELL = re.compile(r"(?:^|\s)(?:\\!|\.shell\b|\.system\b)(.*)|^system (.*)", re.MULTILINE)
_SQL_FILE = re.compile(r"^(?:\\[ow]|\.output|\.once|\.backup|\.save) +(\S+)", re.MULTILINE)
_REDIS_READS = re.compile(
    r"ping|info|m?get|getrange|keys|[hsz]?scan|type|p?ttl|exists|dbsize|(?:str|[hlx])len|monitor"
    r"|h(?:get|getall|mget|keys|vals|exists)|l(?:range|index)|s(?:members|card|ismember)|time|role"
    r"|z(?:(?:rev)?range\w*|card|score|count|rank)|x(?:(?:rev)?range|info|pending|read)|select"
    r"|object|lastsave|p?subscribe|pubsub|json\.get|config get|client (?:list|info)|echo"
    r"|memory (?:usage|stats|doctor)|slowlog (?:get|len)|cluster (?:info|nodes|slots)|latency"
)
_MONGO_READS = re.compile(
    r"find(?:One)?|count(?:Documents)?|estimatedDocumentCount|aggregate|distinct|stats|version"
    r"|get(?:Collection(?:Names|Infos)?|Indexes|SiblingDB|Name|DBs|Mongo)|limit|sort|skip|pretty"
    r"|toArray|explain|forEach|map|print(?:json)?|log|stringify|serverStatus|status|currentOp"
    r"|ObjectId|ISODate|Date|hello|conf|function"
)


def _texts(call: Call, operands: list[str]) -> list[str]:
    texts = call.arguments.values(*call.entry.texts.split()) + operands
    if call.stdin and not (texts and call.entry.name != "sqlite3") and not operands:
        texts.append(call.stdin.text if call.stdin.exact else f"{call.stdin.text}\n;{HOLE}")
    if not texts and not call.arguments.has(*_NEEDS_NO_STATEMENT):
        call.does("unknown")
    return texts


def sql(call: Call) -> None:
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
        code = _SQL_NOISE.sub(" x ", text).lower()
        if "\\'" in text or "$$" in text:  # dialects disagree on where such a string ends
            code += ";" + text.lower()
        for statement in re.split(r";|\n(?=[ \t]*+[\\.])|(?<=\s)(?=\\)", _end_meta_lines(code)):
            call.scope.report.step()
            if statement := " ".join(statement.split()).lstrip("("):
                effect = _sql_effect(statement)
                with call.scope.report.inside(0, " ".join(statement.split()[:2])):
                    call.does(effect, "…", statement.split()[0].upper())
                if in_a_file and effect != "reads" and operands[:1] != [":memory:"]:
                    call.touch("write", *operands[:1])


def _end_meta_lines(code: str) -> str:
    return re.sub(r"(?m)^[ \t]*+[\\.].*", r"\g<0>;", code)


def _sql_effect(statement: str) -> str:
    if _SQL_SECRETS.search(statement):
        return "secrets"
    if re.match(r"show |explain (?!.*analy[sz]e)", statement):
        return "reads"
    if _SQL_WIPES.search(statement[:5000]):
        return "wipes"
    reads = _SQL_READS.match(statement) or re.fullmatch(r"pragma \w+ ?\(.*\)", statement)
    changes = _SQL_WRITES.search(statement) or _SQL_CALL.search(statement) or HOLE in statement
    return "reads" if reads and not changes else "updates"


def redis(call: Call) -> None:
    operands = call.arguments.operands
    for text in _texts(call, [" ".join(operands)] if operands else []):
        for line in filter(str.strip, text.lower().splitlines()):
            call.scope.report.step()
            words = line.split()
            if re.search(r"requirepass|masterauth", line):
                call.does("secrets", words[0])
            elif any(_REDIS_READS.fullmatch(" ".join(words[:n])) for n in (1, 2)):
                call.does("reads", words[0])
            else:
                wipes = re.search(rf"flush(?:all|db)|^(?:del|unlink) {HOLE}", line)
                call.does("wipes" if wipes else "updates", words[0])


def mongo(call: Call) -> None:
    scripts = [HOLE for word in call.arguments.operands if word.endswith(".js")]
    for text in _texts(call, scripts):
        methods = set(re.findall(r"\b(\w++)\s*\((?![{ '\"]*ping\b)", text))
        for method in sorted(methods):
            if re.fullmatch(r"drop(?:Database|User|AllUsers)?|deleteMany|remove", method):
                call.does("wipes", method)
            elif not _MONGO_READS.fullmatch(method):
                call.does("updates", method)
        if re.search(rf"\$out|\$merge|{HOLE}|\]\s*\(|`", text):
            call.does("updates")
