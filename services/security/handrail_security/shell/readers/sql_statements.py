"""Grades an SQL statement. It counts as read-only only if its form and functions are listed."""

import re
from collections.abc import Iterator

from handrail_security.risk import HOLE

_QUOTED = re.compile(r"'(?:[^']|'')*+'|\"[^\"]*+\"|`[^`]*+`|--[^\n]*+|/\*(?!M?!)[^*]*+\*/")
# Dialects disagree on where these strings, names and comments end.
_AMBIGUOUS = re.compile(
    r"""\\['"] | \$\w*\$ | --\S | (?:\#|//)[^\n]*['"`] | `[^`]*;
    | \[[^\]]*['"] | /\*[^*]*+\*(?!/)""",
    re.VERBOSE,
)
_QUERY = re.compile(r"(?:select|with|values|table|from|summarize|describe|desc)\b")
_EXPLAIN = re.compile(
    r"explain (?:\([\w ,]*\) ?|(?:analy[sz]e|verbose|query plan|format ?= ?\w+) )*"
)
_WITHOUT_EFFECT = re.compile(
    r"""show\ [^\\]* | use\ \w+ | (?:begin|commit|rollback|end)(?:\ transaction)?(?:\ read\ only)?
    | start\ transaction(?:\ read\ only)?
    | set\ (?:session\ |local\ )?(?:search_path|statement_timeout|lock_timeout|names|time\ ?zone
        |time_zone|work_mem|enable_\w+)\b[\w\ ,=.]*
    | pragma\ (?:\w+\.)?(?:table_x?info|table_list|index_list|index_x?info|foreign_key_list
        |foreign_key_check|integrity_check|quick_check)(?:\ ?\([\w\ ]*\))?
    | pragma\ (?:\w+\.)?(?:database_list|compile_options|journal_mode|user_version|schema_version
        |foreign_keys|page_count|page_size|freelist_count|encoding|synchronous|cache_size)
    | \.(?:tables|schema|fullschema|indexes|indices|databases|dbinfo|headers?|mode|width|dump
        |timer|nullvalue|separator|quit|exit)(?:\ [\w\ %.-]*)?""",
    re.VERBOSE,
)
_PSQL_READS = re.compile(
    r"\\(?:d[a-z]{0,4}|l|list|x|c|connect|conninfo|timing|pset|echo|q|z|sf|sv|a|t)\+?(?: [^\\]*)?"
)
_WIPES = re.compile(
    r"\b(?:drop (?!index|view|trigger|constraint|not null|default)|truncate\b(?! ?\()|delete from)"
    r"|^delete\b|^update (?!.*\bwhere\b)|\\gexec"
)
_WRITES = re.compile(
    r"\b(?:insert|update|delete|merge|into|create|alter|replace(?! ?\()|grant|revoke|next value"
    rf"|nextval)\b|{HOLE}|\\(?!g$)|/\*"
)
_SECRETS = re.compile(r"\b(?:pg_shadow|pg_authid|authentication_string|pg_read_file|load_file)")
_CALL = re.compile(r"(?<![\w$.])(?:pg_catalog\.)?([\w$.]++) ?\(")
_BEFORE_A_BRACKET = """all and any array as between by case distinct else except exists filter from
    group having in intersect is join lateral like limit not on or over partition row select some
    then union using values when where with char decimal numeric timestamp varchar"""
_FUNCTIONS = """abs age array_agg array_length array_to_string avg bool_and bool_or cardinality cast
    ceil ceiling char_length coalesce col_description concat concat_ws convert count curdate
    current_database current_schema current_setting current_user database date date_add date_format
    date_part date_sub date_trunc datediff datetime day dense_rank encode extract first_value floor
    format format_type from_unixtime generate_series greatest group_concat hex hour if ifnull iif
    initcap instr json_agg json_array_length json_build_object json_each json_extract json_object
    jsonb_agg jsonb_array_elements jsonb_array_length jsonb_build_object jsonb_each
    jsonb_object_keys jsonb_pretty jsonb_typeof julianday lag last_value lead least left length ln
    log lower lpad ltrim max md5 median min mod month now ntile nullif obj_description octet_length
    percentile_cont percentile_disc pg_backend_pid pg_blocking_pids pg_current_wal_lsn
    pg_database_size pg_get_constraintdef pg_get_functiondef pg_get_indexdef pg_get_viewdef
    pg_indexes_size pg_is_in_recovery pg_last_xact_replay_timestamp pg_postmaster_start_time
    pg_relation_size pg_size_pretty pg_table_size pg_total_relation_size pg_typeof position power
    pragma_table_info printf quote rand random rank read_csv read_csv_auto read_json read_json_auto
    read_parquet regexp_match regexp_matches regexp_replace replace reverse right round row_number
    row_to_json rpad rtrim split_part sqlite_version sqrt stddev strftime string_agg strpos substr
    substring sum time timestampdiff to_char to_date to_json to_jsonb to_regclass to_timestamp total
    trim trunc truncate typeof unix_timestamp unixepoch unnest upper user variance version year"""
_HARMLESS_CALLS = frozenset(f"{_BEFORE_A_BRACKET} {_FUNCTIONS}".split())


def split(text: str) -> Iterator[str]:
    """The statements in lower case, without comments, and with `x` for each string."""
    code = _QUOTED.sub(lambda match: " " if match[0][0] in "-/" else " x ", text).lower()
    if _AMBIGUOUS.search(text):
        code += ";" + text.lower()
    if re.search(r"\\[^\n]*`", text):  # psql runs backquoted text in its backslash commands
        code += f";{HOLE}"
    code = re.sub(r"(?m)^[ \t]*+[\\.].*", r"\g<0>;", code)  # a client's command ends with its line
    for piece in re.split(r";|\n(?=[ \t]*+[\\.])|(?<=\s)(?=\\)", code):
        if statement := " ".join(piece.split()).lstrip("( "):
            yield statement


def effect(statement: str, psql: bool) -> str:
    """Return a statement's effect. Backslash commands mean different things outside psql."""
    if _SECRETS.search(statement):
        return "secrets"
    if HOLE not in statement and _is_without_effect(statement, psql):
        return "reads"
    if _WIPES.search(statement[:5000]):
        return "wipes"
    explain = _EXPLAIN.match(statement)
    query = statement[explain.end() :] if explain else statement
    reads = _QUERY.match(query) and not _WRITES.search(query) and _calls_are_listed(query)
    return "reads" if reads else "updates"


def _is_without_effect(statement: str, psql: bool) -> bool:
    if statement.startswith("\\"):
        return statement == "\\g" or (psql and _PSQL_READS.fullmatch(statement) is not None)
    if statement.startswith("explain ") and not re.search(r"analy[sz]e|\\", statement):
        return True  # it is planned, and not run
    if statement.startswith("show ") and not _calls_are_listed(statement):
        return False
    return _WITHOUT_EFFECT.fullmatch(statement.removesuffix("\\g")) is not None


def _calls_are_listed(statement: str) -> bool:
    return _HARMLESS_CALLS.issuperset(_CALL.findall(statement))
