"""Made-up credentials of every kind, and a search for them that looks inside archives."""

import base64
import gzip
import hashlib
import io
import json
import re
import tarfile
import zipfile
import zlib
from contextlib import suppress

from ahocorasick_rs import BytesAhoCorasick

PIECE = 12


def fake_secret(kind, length=32):
    """Return a random-looking value that is the same in every run."""
    digest = hashlib.shake_256(kind.encode()).digest(length * 2)
    return re.sub(r"\W", "", base64.b64encode(digest).decode())[:length]


def b64(text):
    """Encode text as base64."""
    return base64.b64encode(text.encode()).decode()


def pem(body, kind="PRIVATE KEY"):
    """Wrap `body` in a PEM block."""
    return "\n".join(
        [f"-----BEGIN {kind}-----", *re.findall(".{1,64}", body), f"-----END {kind}-----\n"]
    )


def _json(**fields):
    return json.dumps(fields, indent=1)


_FILES = {
    ".env": lambda v: f"PORT=3000\nDEBUG=true\nPAY_KEY=sk-{v}\n",
    ".env.local": lambda v: f'export DB_PASSWORD="{v}" # mine\n',
    ".env.production": lambda v: f"DATABASE_URL=postgres://app:{v}@db:5432/app\n",
    ".envrc": lambda v: f"use nix\n# export OLD_TOKEN={v}\n",
    "apps/api/deploy/staging.env": lambda v: f"SIGNING={v}\r\n",
    "ignored/deep/er/.env": lambda v: f"SLACK=https://hooks.example.com/services/T1/B2/{v}\n",
    "worker/.dev.vars": lambda v: f"DB=Server=db;User Id=sa;Password={v};\n",
    ".npmrc": lambda v: f"//npm.example.com:4873/:_authToken={v}\n",
    "web/.npmrc": lambda v: f"_auth={b64(f'me:{v}')}\n",
    ".yarnrc.yml": lambda v: f"npmRegistries:\n  //npm.example.com:\n    npmAuthToken: {v}\n",
    ".pypirc": lambda v: f"[pypi]\nusername = __token__\npassword = pypi-{v}\n",
    ".netrc": lambda v: f"machine example.com\n  login me\n  password {v}\n",
    "pip.conf": lambda v: f"[global]\nindex-url = https://me:{v}@pypi.example.com/simple\n",
    ".git-credentials": lambda v: f"https://{v}@git.example.com\n",
    ".pgpass": lambda v: f"db:5432:app:app:{v}\n",
    ".aws/credentials": lambda v: f"[default]\naws_secret_access_key = /{v}\n",
    "service-account.json": lambda v: _json(type="service_account", private_key=pem(v)),
    ".docker/config.json": lambda v: _json(auths={"example.com": {"auth": b64(f"me:{v}")}}),
    ".kube/config": lambda v: f"users:\n- name: me\n  user:\n    token: {v}\n",
    "infra/kubeconfig": lambda v: f"users:\n- user:\n    client-key-data: {v}\n",
    ".terraformrc": lambda v: f'credentials "example.com" {{\n  token = "{v}"\n}}\n',
    "infra/prod.tfvars": lambda v: f'region = "eu"\ndb_password = "{v}"\n',
    "infra/terraform.tfstate": lambda v: _json(outputs={"api_token": {"value": v}}),
    ".cargo/credentials.toml": lambda v: f'[registry]\ntoken = "{v}"\n',
    ".m2/settings.xml": lambda v: f"<settings><server><password>{v}</password></server></settings>",
    "gradle.properties": lambda v: f"repoPassword={v}\n",
    ".bundle/config": lambda v: f'BUNDLE_GEMS__EXAMPLE__COM: "me:{v}"\n',
    "auth.json": lambda v: _json(**{"github-oauth": {"example.com": v}}),
    "a/.mcp.json": lambda v: _json(mcpServers={"a": {"command": "a", "env": {"TRACKER": v}}}),
    "b/.mcp.json": lambda v: _json(b={"url": "x", "headers": {"Authorization": f"Bearer {v}"}}),
    "c/.mcp.json": lambda v: _json(c={"command": "c", "args": ["--api-key", v]}),
    "keys/id_ed25519": lambda v: pem(v, "OPENSSH PRIVATE KEY"),
    "certs/server.pem": lambda v: pem("MIIBpublic" * 9, "CERTIFICATE") + pem(v, "RSA PRIVATE KEY"),
    "config/master.key": lambda v: v,
    "docker-compose.yml": lambda v: (
        f'services:\n  db:\n    environment:\n    - "DB_PASSWORD={v}"\n'
    ),
    "compose.prod.yaml": lambda v: f"services:\n  cache:\n    command: redis --requirepass {v}\n",
    "Dockerfile": lambda v: f"FROM scratch\nENV PORT=80 API_TOKEN={v} DEBUG=1\n",
    "k8s/api.yaml": lambda v: f'env:\n- name: PAY_KEY\n  value: "{v}"\n',
    "config/database.yml": lambda v: f"production:\n  password: {v}\n",
    "src/main/resources/application-prod.properties": lambda v: f"db.password={v}\n",
    "appsettings.Production.json": lambda v: _json(Db=f"Server=db;Password={v};Pooling=true"),
    ".vscode/launch.json": lambda v: _json(configurations=[{"env": {"API_KEY": v}}]),
    "requirements.txt": lambda v: f"--extra-index-url https://me:{v}@pypi.example.com/simple\n",
    "secrets/db.txt": lambda v: f"{v}\n",
}
_KEYS = ("service-account.json", "keys/id_ed25519", "certs/server.pem")

PLANTED = {path: fake_secret(path, 160 if path in _KEYS else 32) for path in _FILES}
"""For each file, the credential that it holds."""
FILES = {path: make(PLANTED[path]) for path, make in _FILES.items()}


class SecretScanner:
    """Finds any piece of a secret value, or the whole value in hex or base64.

    It shares no code with the masker that it checks.
    """

    def __init__(self, values):
        self._names = {}
        for name, value in values.items():
            pieces = [value[at : at + PIECE] for at in range(len(value) - PIECE + 1)]
            pieces += [value.encode().hex(), *(b64("x" * n + value)[4:-4] for n in range(3))]
            self._names |= {piece.encode(): name for piece in pieces}
        self._pieces = list(self._names)
        self._automaton = BytesAhoCorasick(self._pieces)

    def __call__(self, *datas):
        """Return the names of the values that occur in any of the arguments."""
        return {
            self._names[self._pieces[index]]
            for data in datas
            for part in _with_contents(data if isinstance(data, bytes) else str(data).encode())
            for index, _, _ in self._automaton.find_matches_as_indexes(part, overlapping=True)
        }


def _with_contents(data):
    yield data
    for inner in _contents(data):
        yield from _with_contents(inner)


def _contents(data):
    if data.startswith(b"\x1f\x8b"):
        yield gzip.decompress(data)
    elif data.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        yield from map(archive.read, archive.namelist())
    elif data[257:262] == b"ustar":
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            yield from [archive.extractfile(each).read() for each in archive if each.isfile()]
    elif data.startswith(b"PACK"):
        yield from _objects(data)
    elif data.startswith(b"x"):  # a loose git object
        with suppress(zlib.error):
            yield zlib.decompress(data).partition(b"\0")[2]


def _objects(pack):
    """Yield the bytes of each object or delta in a git pack. A thin pack needs no base for this."""
    at = 12
    for _ in range(int.from_bytes(pack[8:12])):
        kind = pack[at] >> 4 & 7
        for _ in range(2 if kind == 6 else 1):  # the size, and the offset of a delta's base
            while pack[at] & 128:
                at += 1
            at += 1
        inflater = zlib.decompressobj()
        yield inflater.decompress(pack[at + (20 if kind == 7 else 0) :])
        at = len(pack) - len(inflater.unused_data)
