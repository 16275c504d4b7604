"""Decides whether a value is a credential, a placeholder or an ordinary setting, with no I/O.

A miss leaks a credential. A false alarm garbles every output that has the same text, and keeps
every file that has it out of checkpoints. So a value is masked everywhere only if ordinary text
is unlikely to hold it. A password such as `sunshine` is masked only where it follows its name.
"""

import re
from itertools import pairwise

from handrail_schemas.limits import SHORTEST_SECRET
from handrail_schemas.policy.secrets import significant_characters

SHORTEST_PASSWORD = 4
SHORTEST_MIXED = 6
"""From this length, small letters, capitals, digits and signs together are not ordinary text."""
RANDOM_CHARS = 20
STRONG_CHARS = 12
LONGEST_WORD = 19
LONGEST_PAIR = 14
"""Two words that are longer than this together are taken for a passphrase, as are three."""
LONGEST_DEFAULT = 16
"""Beyond this length, words such as `supersecretpassword` may be somebody's real choice."""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


SECRET_WORD = (
    r"secret|token|pass|pwd|pw\b|credential|creds|key|auth|salt|pepper|cookie|pat\b|bundle_"
)
"""A name without a match of this pattern is never that of a credential."""
_SECRET_ENDINGS = (
    *("secret", "secrets", "token", "password", "passwd", "passphrase", "pwd", "credential"),
    *("credentials", "apikey", "authorization"),
)
_SECRET_WORDS = _set("pass pw creds")
_DOUBTFUL_WORDS = _set("key keys tokens auth salt pepper cookie pat")
_KINDS_OF_KEY = _set("api access private secret master signing encryption license")
_KEYS_OF_DATA = _set("sort partition range primary foreign cache routing object lookup project")
_DESCRIBING_WORDS = _set(
    """id ids name names path file dir folder url uri endpoint host domain port prefix suffix header
    type kind algorithm alg method mode provider length len size min max limit count ttl timeout
    expiry expires expiration lifetime age seconds minutes hours days ms enabled disabled required
    user username email issuer audience scope scopes region version arn ref alias field helper
    command cmd policy strategy backend store driver location format sha commit revision digest
    checksum fingerprint thumbprint etag uuid guid tag image model bucket project account tenant
    org certificate cert hostname server database db schema table queue topic branch serial
    encoding hasher manager rotation rules realm rounds budget interval duration leeway regex"""
)
_PUBLIC_WORDS = _set("public publishable pub site")
_PLACEHOLDER_WORDS = _set(
    """a an the my your our some any this that it is in to be for of with and or not no do dont me
    here goes go put insert enter paste add set use get from generate replace change changed fill
    please later todo tbd fixme placeholder example sample dummy fake mock test testing demo default
    dev development local localhost staging prod production very super top long random strong secure
    insecure unsafe string value actual real own new old at least characters chars bit must only
    secret secrets password passwd passw0rd pass pwd passphrase key keys api token access auth
    private client app application jwt session cookie signing encryption db database user username
    admin root guest login bearer basic oauth x none null nil undefined empty unset true false yes
    on off enabled disabled redacted hidden masked foo bar baz abc xyz
    qwerty letmein keyboard cat id personal bot
    postgres postgresql mysql mariadb mongo mongodb redis rabbitmq minio elastic sa docker android
    openai anthropic github gitlab google stripe slack aws azure npm pypi django flask rails service
    sk pk ant proj live ghp gho glpat pat hf xoxb xoxp whsec needed required"""
)
_NOT_FOR_REAL = re.compile(
    r"your|here|change|replace|example|sample|placeholder|insert|enter|paste|generate|todo|dummy"
    r"|dev|local|insecure|unsafe|default|needed|required|least|000000"
)
_PLACEHOLDER = re.compile(
    rf"(?:{'|'.join(sorted(_PLACEHOLDER_WORDS, key=len, reverse=True))}|x+|0+|[\W_]"
    r"|1(?:2(?:3(?:4(?:5(?:6(?:7(?:8(?:90?)?)?)?)?)?)?)?)?|32|64|256|03)"
)
_REFERENCE = re.compile(
    r"""^\$[A-Z_][A-Z0-9_]*$ | \$\{[^{}]*\} | \$\([^()]*\) | \{\{[^{}]*\}\} | ^%\w+%$
    | ^%\(\w+\)s$ | ^\$\(?[a-z_]+\)?$
    | ^<[\w\s:.-]+>$ | <secret:\w+> | ^\[[A-Za-z\s_-]+\]$ | ^\{[A-Za-z_]+\}$ | ^ENC\[ | ^encrypted:
    | ^(?:var|local|data|module|env|process\.env)[.:] | ^(?:op|vault|file|ref\+\w+):// | ^arn:
    | ^`\S+\ .*`$ | ^\*\)  # a command's output, and the end of a rule such as Bash(gh auth token:*)
    | (?i:x{8}) | \*{4} | \.\.\.$ | EXAMPLE(?:KEY)?$""",
    re.VERBOSE,
)
_PATH = re.compile(
    r"(?:~|\.{1,2}|[A-Z]:)?(?:[/\\][\w.@ -]+)+[/\\]?"
    r"|[\w./-]+\.(?:json|pem|key|txt|p8|p12|jks|ya?ml)"
)
_NOT_A_LITERAL = re.compile(
    r"""\s | [$%\#]\{ | \$\( | \w\(.*\)$ | ^<.*>$ | ^/       # an expression, a marker or a path
    | (?<![A-Za-z0-9])[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+\W?$     # the name of a variable
    | ^[=^~<>v]*\d+\.[\dx] | ^(?:workspace|npm):            # a version
    """,
    re.VERBOSE,
)
_VERSION = re.compile(r"\d{1,2}\.\d{1,2}\.\d{1,2}(?:-(?:alpha|beta|rc)\d*)?")
_URL = re.compile(r"[a-zA-Z][\w+.:-]*://")
TOKEN = re.compile(
    r"""(?<![\w-])(?: sk-[\w-]{20,} | [sr]k_(?:live|test)_\w{16,} | whsec_[\w+/=]{20,}
    | gh[pousr]_\w{30,} | github_pat_\w{30,} | glpat-[\w.-]{20,} | xox[abeprs]-[\w-]{20,}
    | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{35} | ya29\.[\w.-]{30,} | npm_\w{30,} | pypi-[\w-]{40,}
    | hf_\w{30,} | SG\.[\w-]{16,}\.[\w-]{16,} | dckr_pat_[\w-]{20,} | hvs\.[\w-]{20,}
    | AGE-SECRET-KEY-1\w{50,} | eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{16,} )""",
    re.VERBOSE | re.ASCII,
)
"""Tokens that are known by their prefix, whatever they are called."""


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_credential(name: str, value: str, any_name: bool = False) -> bool:
    """With `any_name`, a random value counts even if its name says nothing, as in a .env."""
    words = words_of(name) or [""]
    if not is_password(value) or _URL.match(value) or _is_path(value):
        return False
    if _VERSION.fullmatch(value) or words[-2:] in (["expires", "in"], ["max", "token"]):
        return False
    if name == "signingkey":  # in git's configuration, it only names a key
        return False
    if words[-1] in _DESCRIBING_WORDS and words[-2:] != ["secret", "id"]:
        return False
    pairs = set(pairwise(words))
    if any(word.endswith(_SECRET_ENDINGS) or word in _SECRET_WORDS for word in words):
        return words not in (["pwd"], ["oldpwd"]) or not value.startswith("/")
    if not _PUBLIC_WORDS.isdisjoint(words) or any((kind, "key") in pairs for kind in _KEYS_OF_DATA):
        return False
    if any((kind, "key") in pairs or f"{kind}key" in words for kind in _KINDS_OF_KEY):
        return True
    if not _DOUBTFUL_WORDS.isdisjoint(words):  # AUTH=basic is no credential
        return not could_be_ordinary_text(value) and " " not in value
    return any_name and looks_random(value) and "authority" not in words


def is_password(value: str) -> bool:
    """Whether a value in a password's position is real, rather than a placeholder or reference."""
    if len(significant_characters(value)) < SHORTEST_PASSWORD:
        return False
    if _REFERENCE.search(value):
        return False
    if _is_generic(lower := value.lower()):
        return len(value) > LONGEST_DEFAULT and not _NOT_FOR_REAL.search(lower)
    return True


def is_strong(name: str, value: str) -> bool:
    """Whether a credential in a project's own configuration is more than a development default."""
    if looks_random(value) or TOKEN.fullmatch(value):
        return True
    words = words_of(value)
    if could_be_ordinary_text(value) or _NOT_A_LITERAL.search(value):
        return False
    if "test" in words or any(map(_NOT_FOR_REAL.fullmatch, words)):
        return False
    last_word = (words_of(name) or [""])[-1]
    says_password = last_word.endswith(("password", "passwd", "passphrase", "pass", "pwd"))
    if re.fullmatch(r"[a-z]+\d?(?:[_./:-][a-z]*\d?)+|[A-Za-z_./:-]+", value):
        # Words may be the name of a secret that is kept elsewhere, or of a class.
        is_long = len(value) > LONGEST_DEFAULT
        return says_password and is_long and not re.search("(?i)secret|pass|[/:]", value)
    kinds = sum(bool(re.search(kind, value)) for kind in ("[a-z]", "[A-Z]", r"\d", r"[^\w./:-]"))
    is_named = says_password or last_word in ("secret", "token", "key", "apikey", "authorization")
    return is_named and (kinds >= 3 or (kinds == 2 and len(value) >= STRONG_CHARS))


def could_be_ordinary_text(value: str) -> bool:
    compacted = significant_characters(value)
    if len(compacted) < SHORTEST_SECRET:
        return True
    if re.fullmatch(r"[\d.,:_-]+", compacted):
        return len(compacted) < 16
    if value.startswith("sk-") or not re.fullmatch(
        r"(?:[A-Z]?[a-z]{2,}+[_.-]?)+|[A-Z_.-]+", compacted
    ):
        return False
    words = words_of(value)
    if _is_generic(value.lower()) or any(map(_NOT_FOR_REAL.fullmatch, words)):
        return True
    return len(compacted) <= {1: LONGEST_WORD, 2: LONGEST_PAIR}.get(len(words), 0)


def is_distinctive(password: str) -> bool:
    """Whether a known password can be masked everywhere, and not only after its name."""
    if not could_be_ordinary_text(password):
        return True
    is_passphrase = re.fullmatch(rf"[a-z]{{{LONGEST_PAIR + 1},}}", password)
    kinds = (r"[a-z]", r"[A-Z]", r"\d", r"[^\w\s.:/-]")
    is_mixed = len(password) >= SHORTEST_MIXED and all(re.search(k, password) for k in kinds)
    return bool(is_passphrase and not _is_generic(password)) or is_mixed


def looks_random(value: str) -> bool:
    """Whether a long run of the value keeps changing between digits, capitals and small letters."""
    if not re.fullmatch(r"[\w+/=.:~-]+", value):
        return False
    for run in re.findall(rf"[A-Za-z0-9+/]{{{RANDOM_CHARS},}}", value):
        groups = re.findall(r"\d+|[A-Z]?[a-z]+|[A-Z]+", run)
        if 10 * len(groups) >= 3 * len(run) and len(set(run)) >= 10:
            return True
    return False


def _is_path(value: str) -> bool:
    """A key in base64 may begin with a slash too, and a folder may be named by a hash.

    A random value is therefore a path only if at least two of its parts are plain words.
    """
    if not _PATH.fullmatch(value):
        return False
    words = [part for part in re.split(r"[/\\]", value) if re.fullmatch(r"\.?[a-z]{3,}", part)]
    return len(words) >= 2 or not looks_random(value)


def _is_generic(value: str) -> bool:
    """Whether it consists of nothing but words such as those of `your-api-key-here`."""
    at = 0
    while at < len(value) and (word := _PLACEHOLDER.match(value, at)):
        at = word.end()
    return at == len(value)
