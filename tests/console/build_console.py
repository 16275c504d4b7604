"""Makes the client's types from the gateway's schemas, and builds the console.

.venv/bin/python -m tests.console.build_console
"""

import json
import shutil
import tempfile
from pathlib import Path

from handrail_gateway.console_routes import FOLDER
from handrail_schemas.events.json_schema import event_schema
from handrail_schemas.events.payloads import KINDS
from handrail_schemas.formats.json_values import digest
from handrail_schemas.published_names import with_published_names
from tests.support import ROOT
from tests.support.gateway import unserved_app
from tests.support.nodejs import npm
from tests.support.packages import cached

SOURCE = ROOT / "console"


def api():
    """Return the OpenAPI document, extended with the event schemas and payloads by `actor.kind`."""
    document = unserved_app().openapi()
    payloads = {
        f"{a}.{k}": {"$ref": f"#/$defs/{model.__name__}"} for (a, k), model in KINDS.items()
    }
    events = event_schema()["$defs"] | {
        "Payloads": {"type": "object", "properties": payloads, "required": list(payloads)}
    }
    events = json.loads(json.dumps(events).replace("#/$defs/", "#/components/schemas/"))
    document["components"]["schemas"] = events | document["components"]["schemas"]
    return with_published_names(document)


def modules():
    """Install the dependencies in the console's lock file, and return their cached folder."""

    def install(folder):
        (folder / "client").mkdir()
        for name in ("package.json", "package-lock.json", ".npmrc", "client/package.json"):
            shutil.copy(SOURCE / name, folder / name)
        npm(folder, "ci", "--silent")

    lock = digest((SOURCE / "package-lock.json").read_bytes())[-12:]
    return cached(f"console-{lock}", install) / "node_modules"


def build(source, target):
    """Regenerate the types in `source` and build into `target`. Dependencies must be installed."""
    with tempfile.TemporaryDirectory() as folder:
        (document := Path(folder, "api.json")).write_text(json.dumps(api()))
        how = ["--output=client/schema.ts", "--default-non-nullable=false"]
        npm(source, "exec", "--", "openapi-typescript", document, *how)
    npm(source, "run", "build", "--", "--outDir", target)


if __name__ == "__main__":
    if not (SOURCE / "node_modules").exists():
        npm(SOURCE, "ci")
    npm(SOURCE, "run", "format")
    build(SOURCE, FOLDER)
