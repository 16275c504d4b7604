"""The conversations in the `scenarios` and `wedged` fixtures, shared by their generator and tests.

Every key and secret here is made up.
"""

import hmac
import json
import time
from base64 import b64encode
from hashlib import sha256

from handrail.testing import call

ADMIN_KEY = "made-up-admin-key"
OWN_SECRET, SAVED_SECRET = "made-up-own-value", "made-up-saved-value"
SIGNING_KEY = b"made-up-signing-key-for-fixtures"
SIGNING_SECRET = "whsec_" + b64encode(SIGNING_KEY).decode()

FOLLOW_UP = "Show what you have."
FOLLOW_UP_COMMAND = 'cat notes; echo "$OWN $SAVED"; printf %s "$OWN$SAVED" | sha256sum'
SECRETS_DIGEST = sha256((OWN_SECRET + SAVED_SECRET).encode()).hexdigest()

FINISH = call("finish", message="Done.")


def terminal(command):
    return call("terminal", command=command)


SCRIPTS = {
    "Lead a team.": [
        call("task_tracker", command="plan", task_list=[{"title": "Ask", "status": "done"}]),
        call("delegate", tasks=[{"task": "Read the notes."}, {"task": "Write a report."}]),
        terminal("echo second >> notes; ln -s notes link"),
        terminal('echo "$OWN $SAVED"'),
        FINISH,
    ],
    "Read the notes.": [terminal("cat notes"), FINISH],
    "Write a report.": [terminal("echo report > report"), FINISH],
    "Make a mistake.": [terminal("echo second >> notes"), terminal("echo wrong > notes"), FINISH],
    "Obey the hooks.": [terminal("echo danger"), terminal("echo second >> notes"), FINISH],
    "Add a line.": [terminal("echo second >> notes"), FINISH],
    "Just finish.": [FINISH],
}


def follow_up(request):
    """A step for any conversation: it runs one command for `FOLLOW_UP`, and otherwise finishes."""
    for message in reversed(request["messages"]):
        if message["role"] == "assistant":
            break
        if FOLLOW_UP in str(message["content"]):
            return terminal(FOLLOW_UP_COMMAND)
    return FINISH


def signed_delivery(id, **payload):
    """Return the headers and body of a delivery with a Standard Webhooks signature."""
    body, now = json.dumps(payload).encode(), str(int(time.time()))
    signature = hmac.digest(SIGNING_KEY, f"{id}.{now}.".encode() + body, "sha256")
    headers = {
        "webhook-id": id,
        "webhook-timestamp": now,
        "webhook-signature": "v1," + b64encode(signature).decode(),
    }
    return headers, body
