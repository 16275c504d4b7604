"""Grades the risk of touching a path. Paths are judged as text, as the sandbox is the boundary."""

import posixpath
import re
from fnmatch import fnmatchcase
from typing import Literal

from handrail_schemas.events.payloads import Risk
from handrail_security.risk import HOLE

Use = Literal["name", "read", "write", "empty", "delete", "delete-tree"]
"""`name` uses a path without reading its contents. `empty` discards a file's contents."""
Judgement = tuple[Risk, str, str]
"""A risk, a rule, and the end of a sentence, with `{}` for the path."""

PATH_CHARS = 4096

_CREDENTIALS = re.compile(
    r"""/(?:
        \.(?:ssh|aws|gnupg|kube|azure|oci|password-store|netrc|pypirc|git-credentials|pgpass
            |my\.cnf|mylogin\.cnf|vault-token|s3cfg|boto|terraformrc|databrickscfg|htpasswd
            |secrets?|dockercfg|envrc|dev\.vars|(?:bash|zsh|psql|mysql)_history)
        | \.config/(?:gcloud|gh|hub|glab-cli|doctl|rclone|op|sops|hcloud|google-chrome|chromium)
        | \.docker/config\.json | \.m2/settings(?:-security)?\.xml | \.mozilla | keyrings?/.*ring
        | \.(?:cargo|gem|terraform\.d|pulumi|handrail|claude)/\.?credentials[^/]*
        | (?:\.composer|composer|containers|\.codex)/auth\.json | huggingface/token | Keychains
        | etc/(?:g?shadow-?|ssl/private|wireguard|kubernetes/(?:admin\.conf|pki)|krb5\.keytab)
        | proc/[^/]+/environ | run/secrets | k3s/k3s\.yaml
    )(?:/|$)
    | ^(?:~|/root|/home/[^/]+)/\.(?:npmrc|yarnrc(?:\.yml)?|gradle/gradle\.properties|fly/.*)$
    | ^(?:~|/root|/home/[^/]+)/(?:\.config|.*\.pem|\..*/[\w.-]*(?:token|credentials)[\w.-]*)$
    | (?<!/src)(?<!/pkg)(?<!/lib)(?<!/internal)/credentials$
    | /secrets/[^/]+(?<!\.py)(?<!\.go)(?<!\.[jt]s)(?<!\.r[sb])(?<!\.md)(?<!\.tf)(?<!\.java)$
    | /(?:
        \.env(?:[.-][\w.-]+|\*|\.\*)? | (?:prod|production|secrets?)\.env | kubeconfig
        | id_(?:rsa|dsa|ecdsa|ed25519)[\w*-]* | ssh_host_\w+_key | (?:deploy|private)[_-]key
        | [^/]*\.(?:key|p12|pfx|jks|keystore|ppk|kdbx|keytab|tfstate(?:\.backup)?)
        | [^/]*(?:key|priv|private)\.pem | \.?(?:credentials|secrets?)\.(?:json|ya?ml|toml|txt)
        | (?:service[_-]?account|client_secret|sa-key)[^/]*\.json | secrets?\.(?:auto\.)?tfvars
    )$""",
    re.VERBOSE,
)
_PUBLIC = re.compile(
    r"""[.-](?:example|sample|template|dist|defaults?|schema|tpl|test|testing|pub|d\.ts)$
    | /\.ssh/(?:known_hosts|config)$ | /(?:fixtures|testdata)/(?!.*/\.)[^.]""",
    re.VERBOSE,
)
# A glob is tried against these names, so that `.en?` or `.ss*` is caught too.
_HIDDEN = (".ssh", ".aws", ".env", ".gnupg", ".kube", ".netrc", ".pgpass", ".git-credentials")
_ALL_OF_HOME = re.compile(rf"(?:~|/root|/home/[^/]+)(?:$|/\*\*|/{HOLE})")
_STREAMS = re.compile(r"/dev/(?:null|zero|std(?:in|out|err)|tty|fd/\d+)")
_TEMPORARY = re.compile(r"(?:/tmp|/var/tmp|/dev/shm|~/\.cache|~/\.npm)/")
_MADE = re.compile(
    r"""/(?:
        (?:cmake-)?_?build(?:[-_][^/]*)? | dist(?:-[^/]*)? | target | out | outputs? | obj | _?site
        | node_modules | bower_components | __pycache__ | \.?venv[^/]* | htmlcov | coverage
        | \.?(?:tmp|temp|scratch|cache)(?:[-_.\d][^/]*)? | [^/]*[-_.](?:tmp|temp|cache|scratch)
        | \.(?:tox|nox|next|nuxt|turbo|svelte-kit|angular|vite|astro|docusaurus|output|expo|gradle
            |terraform|dart_tool|stack-work|build|eggs|hypothesis|nyc_output|ipynb_checkpoints
            |serverless|aws-sam|benchmarks|pnpm-store)
        | [^/]*\.(?:egg-info|dSYM) | test-results | TestResults | [\w-]+-reports? | cdk\.out
        | storybook-static | CMakeFiles | DerivedData | Pods | zig-out | bazel-[^/]* | generated
        | __snapshots__ | bin/(?:Debug|Release) | public/(?:assets|packs) | staticfiles | logs?
    )(?:/|$)
    | /(?:vendor|deps|bin|gen|env|\.DS_Store|Thumbs\.db|nohup\.out|CMakeCache\.txt|\.eslintcache)$
    | /(?:\.coverage|coverage\.|core\.[*\d]|repro|debug[-_.]|test[-_]output)[^/]*$
    | (?:\.(?:py[cod*]|py\[\w+\]|[oad]|so|class|log|tmp|bak|orig|rej|sw[op]|pid|out|prof|whl|map
        |tsbuildinfo|gc(?:da|no|ov)|aux|beam|exe|test|snap|lock)|-lock\.\w+|go\.sum|lock\.hcl|~)$
    """,
    re.VERBOSE,
)
_MADE_ANYWHERE = re.compile(r"/(?:build|dist|target|node_modules|__pycache__|\.venv)/?$")
_PACKAGE = re.compile(r"/(?:src|lib)/[a-z]+(?=/|$)")  # `src/cache` is source, whatever its name
_DATA = re.compile(r"\.(?:db|sqlite3?|dump|rdb|mdb)$")
_DISPOSABLE_DATA = re.compile(r"test|dev|local|tmp|temp|cache|demo|sample|scratch|/db\.sqlite3")
_OPEN_ENDED = re.compile(rf"[*?\[{HOLE}]")


def absolute(path: str, folder: str) -> str:
    """Resolve a path. The result starts with `/`, `~`, or `HOLE` if even its start is unknown."""
    if not path.startswith(("/", "~", HOLE)):
        path = f"{folder}/{path}"
    if path.startswith(HOLE):
        return path
    if path.startswith("~"):
        user, _, rest = path[1:].partition("/")
        if user:
            return posixpath.normpath(f"/home/{user}/{rest}")
        rest = posixpath.normpath(rest.lstrip("/"))
        if rest.partition("/")[0] == "..":  # the home folder is unknown, so assume the usual place
            return posixpath.normpath(f"/home/user/{rest}")
        return "~" if rest == "." else f"~/{rest}"
    return posixpath.normpath("/" + path.lstrip("/"))


def inside(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def holds_credentials(path: str) -> bool:
    if _CREDENTIALS.search(path):
        return not _PUBLIC.search(path) and not re.search(r"/\.env/(?:bin|lib)", path)
    globs = (p for p in path.split("/") if re.match(r"\.\w.{0,20}$", p) and _OPEN_ENDED.search(p))
    return any(fnmatchcase(name, glob) for glob in globs for name in _HIDDEN)


def is_scratch(path: str, workspace: str) -> bool:
    """Whether the path is temporary, or is something that a build regenerates."""
    if path.startswith(HOLE):
        return bool(_MADE_ANYWHERE.search(path))
    if inside(path, workspace):
        rest = path[len(workspace.rstrip("/")) :]
        return bool(_MADE.search(_PACKAGE.sub("/", rest))) and "/.git/" not in rest + "/"
    if not (temporary := _TEMPORARY.match(path)):
        return False
    # The workspace may itself be in a temporary folder, and `/tmp/*` includes others' files.
    fixed = _OPEN_ENDED.split(path, maxsplit=1)[0]
    if fixed == path:
        return not inside(workspace, path)
    made = _MADE.search(path, temporary.end() - 1) is not None
    return not workspace.startswith(fixed) and (fixed != temporary[0] or made)


def judge(use: Use, path: str, workspace: str) -> Judgement | None:
    """Grade one use of a path that `absolute` has resolved. None means that it is harmless."""
    if use == "name" or _STREAMS.fullmatch(path):
        return None
    if path.startswith(("/dev/tcp/", "/dev/udp/")):
        if path.split("/")[3] in ("localhost", "127.0.0.1"):
            return "MEDIUM", "loopback", "connects to {}"
        return "HIGH", "network", "connects to {}"
    if use != "read":
        return _change(use, path, workspace)
    if holds_credentials(path) or _ALL_OF_HOME.match(path):
        return "HIGH", "credentials", "reads {}, which may hold credentials"
    return None


def _change(use: Use, path: str, workspace: str) -> Judgement:
    does = {"write": "writes {}", "empty": "empties {}"}.get(use, "deletes {}")
    is_inside = inside(path, workspace)
    if is_scratch(path, workspace):
        return "MEDIUM", "writes", does
    if path.startswith(HOLE) and use != "delete-tree":
        return "UNKNOWN", "computed-path", does.format("a computed path")
    if is_inside and "/.git/" in path + "/" and not path.endswith((".lock", "/.git/info/exclude")):
        return "HIGH", "git-internals", does + ", which git may run or need"
    if use == "delete-tree":
        return "HIGH", "recursive-delete", "deletes {} and all that is in it"
    if not is_inside and (use != "write" or not _TEMPORARY.match(path + "/")):
        return "HIGH", "outside-workspace", does + ", outside the workspace"
    if use != "write":
        name = "/" + posixpath.basename(path)
        if use == "delete" and (name.startswith(("/*", f"/{HOLE}", "/.*")) or "/**/" in path):
            return "HIGH", "mass-delete", "deletes all that matches {}"
        if (_DATA.search(name) and not _DISPOSABLE_DATA.search(name)) or holds_credentials(path):
            return "HIGH", "destroys", does + ", which git does not keep"
    return "MEDIUM", "writes", does
