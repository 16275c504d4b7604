"""Judges by their paths which files may hold credentials. This module does no I/O.

A file with a credential stays out of checkpoints, and a development password must not cause that
for a file that a project commits and edits, such as docker-compose.yml. So such files have a format
of their own, `PROJECT`, in which fewer values count.
"""

import posixpath
import re
from enum import Enum


class CredentialFileFormat(Enum):
    """The syntax of a file that may hold credentials, which decides how it is parsed."""

    DOTENV = "dotenv"
    JSON = "json"
    YAML = "yaml"
    TOML = "toml"
    XML = "xml"
    CSV = "csv"
    NETRC = "netrc"
    PGPASS = "pgpass"
    KEY = "key"
    """A private key, or a file that is nothing but one token."""
    SETTINGS = "settings"
    """Lines of `name = value`: INI, properties, HCL and git's configuration."""
    PROJECT = "project"
    """A project's own configuration, in any syntax."""


_DOTENV = re.compile(
    r"""/(?: \.env(?:rc)?(?:[ ._~-][^/]*)? | [^/]+\.env(?:[.~][^/]*)?
        | env\.(?:list|local|dev|development|staging|prod|production|example|sample)
        | \.(?:flaskenv|renviron|dev\.vars(?:\.[^/]*)?|secrets) | \.envs/.+ )$""",
    re.VERBOSE,
)
_CONFIGURATION = re.compile(
    r"""/(?: \.?(?:npmrc|yarnrc|yarnrc\.yml|pypirc|condarc|gemrc|sentryclirc|wgetrc|curlrc)
        | pip\.(?:conf|ini) | (?:uv|\.?bunfig|auth)\.toml | nuget\.config | \.bundle/config
        | (?:gradle|local|keystore|key|sentry|secrets?)\.properties | \.m2/settings\.xml
        | \.?(?:mvn/|maven-)?settings\.xml | \.cargo/config(?:\.toml)?
        | [._]netrc | \.pgpass | \.my\.cnf | \.s3cfg | \.boto | \.databrickscfg | rclone\.conf
        | \.git-credentials | \.gitconfig | \.gitmodules | \.git/(?:.+/)?config(?:\.worktree)?
        | \.dockercfg | \.?docker/config\.json | \.dockerconfigjson | gh/hosts\.yml
        | \.(?:aws|azure|oci)/.+ | gcloud/(?:.+/)?[^/]+\.json | [^/]*accesskeys\.csv
        | \.kube/config[^/]* | [^/]*kubeconfig[^/]* | k3s\.yaml
        | \.terraformrc | terraform\.rc | [^/]*\.tfvars(?:\.json)? | [^/]*\.tfstate(?:\.backup)?
        | (?:[^/]*[._-])?(?:credentials|secrets?)
            (?:\.[\w-]+)?\.(?:json|ya?ml|toml|ini|cfg|conf|csv|txt)
        | \.?credentials | \.?(?:auth|token)\.json
        | [^/]*(?:service[_-]?account|client_secret|adminsdk)[^/]*\.json
        | (?:[^/]*[_-])?(?:key|sa)\.json | [^/]*-[0-9a-f]{12}\.json
        | (?:[^/]*[._])?mcp(?:[_-](?:config|settings))?\.json | claude_desktop_config\.json
        | \.(?:claude|gemini)/settings(?:\.local)?\.json | local\.settings\.json
        )(?:\.(?:bak|old|orig|example|sample|template|dist)|~)?$""",
    re.VERBOSE,
)
_PROJECT = re.compile(
    r"""/(?: (?:[^/]*[._-])?
            (?: compose | stack | config | configuration | settings | appsettings | application
              | bootstrap | values | database | profiles | serverless | wrangler | fly | netlify
              | vercel | render | app | launch | launchsettings | tasks | devcontainer | env
              | pyproject | setup | tox | pytest | alembic | airflow | redis | gitlab-ci | travis
              | pipelines | drone | deployment | configmap | inventory | postman_environment )
            (?:[._-][\w.-]+)?\.(?:ya?ml|jsonc?|toml|ini|cfg|conf|properties)
        | (?:configs?|conf|k8s|kubernetes|manifests|deploy|\.circleci|workflows|(?:group|host)_vars)
            /(?:[^/]+/){0,3}[^/]+\.(?:ya?ml|json|toml|ini|cfg|conf|properties)
        | (?:[^/]+\.)?(?:docker|container)file(?:\.[^/]+)? | (?:web|app)\.config | [^/]+\.service
        | \.?(?:(?:set_?)?env|secrets?|credentials)\.(?:sh|bash|zsh) | env\.txt | [^/]+\.xcconfig
        | \.?mise(?:\.\w+)?\.toml | api[_-]?keys\.(?:json|ya?ml|toml|txt)
        | pipfile | gemfile | procfile | package\.json | requirements[^/]*\.txt
        )$""",
    re.VERBOSE,
)
_KEY = re.compile(
    r"""/(?: [^/]*\.(?:pem|key|p8|ppk|secret|token) | [^/.]*_(?:rsa|dsa|ecdsa|ed25519)[\w-]*
        | \.?(?:[^/.]*[_-])?(?:key|token|password)(?:\.txt)? | \.ssh/[^/]+
        | \.?vault[_-]pass(?:\.txt)? | \.?secrets/[^/.]+(?:\.txt)? )$""",
    re.VERBOSE,
)
_SOURCE = re.compile(r"\.(?:py[ci]?|[cm]?[jt]sx?|go|r[sb]|java|kt|php|md|rst|html?|pub|lock|tf)$")
_TRANSLATION = re.compile(
    r"/(?:locales?|i18n|l10n|langs?|translations?|messages)/.*\.(?:json|ya?ml)$"
)
_TEST_DATA = re.compile(r"/(?:tests?|__tests__|spec|fixtures?|__fixtures__|test[_-]?data)/")
_TEMPLATE = re.compile(
    r"[._-](?:examples?|samples?|template|tmpl|tpl|dist|defaults?|schema)\b[^/]*$"
)
_MCP = re.compile(r"(?:mcp|claude_desktop_config|/\.(?:claude|gemini)/settings)[^/]*\.json$")

_BY_ENDING = {
    CredentialFileFormat.NETRC: ("netrc",),
    CredentialFileFormat.PGPASS: (".pgpass",),
    CredentialFileFormat.JSON: (
        ".json",
        ".tfstate",
        ".tfstate.backup",
        ".dockercfg",
        ".dockerconfigjson",
    ),
    CredentialFileFormat.YAML: (".yml", ".yaml", "kubeconfig", ".kube/config"),
    CredentialFileFormat.TOML: (".toml", ".cargo/credentials"),
    CredentialFileFormat.XML: (".xml", "nuget.config"),
    CredentialFileFormat.CSV: (".csv",),
}

_INSTALLED = frozenset(
    """node_modules bower_components site-packages dist-packages __pycache__ .venv .tox .nox
    .mypy_cache .pytest_cache .ruff_cache .pnpm-store .hg .svn""".split()  # noqa: SIM905
)
_INSIDE_GIT = frozenset({"objects", "refs", "logs", "lfs", "hooks", "info", "rr-cache"})
GENERATED_MARKERS = frozenset({"pyvenv.cfg", "CACHEDIR.TAG"})
"""A folder with one of these files is a virtual environment or a cache."""


def format_of(path: str) -> CredentialFileFormat | None:
    """None for a file that is not searched. `path` is relative to the top of the workspace."""
    path = f"/{path}".lower()
    if _SOURCE.search(path):
        return None
    if _DOTENV.search(path):
        return CredentialFileFormat.DOTENV
    if _CONFIGURATION.search(path) and not _TRANSLATION.search(path):
        by_ending = (format for format, endings in _BY_ENDING.items() if path.endswith(endings))
        return next(by_ending, CredentialFileFormat.SETTINGS)
    # The keys that a test suite ships with protect nothing, and the tests need them in every copy.
    if _TEST_DATA.search(path):
        return None
    if _KEY.search(path):
        return CredentialFileFormat.KEY
    return (
        CredentialFileFormat.PROJECT
        if _PROJECT.search(path) and not _TRANSLATION.search(path)
        else None
    )


def is_template(path: str) -> bool:
    """Whether the file shows how to fill in another, as .env.example does."""
    return bool(_TEMPLATE.search(f"/{path}".lower().replace("_default_", "_")))


def templates_of(path: str) -> list[str]:
    """Returns the possible paths of the template from which this file was copied."""
    stems = dict.fromkeys([path, posixpath.join(posixpath.dirname(path), ".env")])
    return [
        f"{stem}.{kind}" for stem in stems for kind in ("example", "sample", "template", "dist")
    ]


def is_mcp_configuration(path: str) -> bool:
    return bool(_MCP.search(f"/{path}".lower()))


def is_searched(folder: str) -> bool:
    """False for installed packages and git's own data, which are large and are not the user's."""
    parent, _, name = folder.rpartition("/")
    return name not in _INSTALLED and not (name in _INSIDE_GIT and "/.git/" in f"/{parent}/")
