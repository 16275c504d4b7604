"""Makes the `scenarios` and `wedged` fixtures, and records what the release says about them.

Run it with the Python of the release whose formats are to be kept:

    RELEASE/.venv/bin/python -m tests.formats.make_scenarios tests/formats/N

It drives that release from outside, through its commands, its gateway and its SDK.
"""

import asyncio
import json
import os
import shutil
import sys
import tarfile
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import nats

from handrail.testing import ScriptedModel
from handrail_common import programs
from tests.formats import scenarios
from tests.formats.driver import handrail, served
from tests.support import CACHE
from tests.support.waiting import wait_until

HOOK_EVENTS = ("SessionStart", "UserPromptSubmit", "PostToolUse", "Stop", "SessionEnd")
SLOW_COMMAND = "sleep 3"
"""This command is slow enough for a takeover and a release to happen while it runs."""


def project(name, **hooks):
    folder = Path.cwd() / name
    folder.mkdir()
    (folder / "notes").write_text("first\n")
    if hooks:
        groups = {
            event: [{"hooks": [{"type": "command", "command": command}]}]
            for event, command in hooks.items()
        }
        (folder / ".openhands").mkdir()
        (folder / ".openhands" / "hooks.json").write_text(json.dumps({"hooks": groups}))
    return folder


def snapshot_of(gateway, folder):
    """Return an idle conversation on a copy of the folder, and the digest of its upload."""
    with gateway.open(None, folder, upload=True) as conversation:
        return conversation.id, conversation.events()[0].payload["upload"]


def make_conversations(gateway):
    ids = {}
    gateway.ask("PUT", "secrets/SAVED", value=scenarios.SAVED_SECRET)
    ids["idle"], upload = snapshot_of(gateway, project("plain"))

    def start(task, status="finished", **settings):
        id = gateway.ask("POST", "conversations", task=task, upload=upload, **settings)["id"]
        gateway.wait_for(id, status)
        return id

    secrets = {"secrets": {"OWN": scenarios.OWN_SECRET}, "saved_secrets": ["SAVED"]}
    ids["team"] = start("Lead a team.", confirm="never", **secrets)
    for number, child in enumerate(gateway.summary(ids["team"])["children"]):
        ids[f"sub-agent-{number}"] = child["id"]
    assert gateway.post(ids["team"], "approval", action_id="none", approved=True) == 409
    with gateway.open(id=ids["team"]) as team:
        ids["fork"] = team.fork("step:3")
    with gateway.open(id=ids["fork"]) as fork:
        fork.run()
        fork.take_over("ada")
        fork.act("terminal", command="echo third >> notes")
        ids["fork-of-fork"] = fork.fork()

    ids["rewound"] = start("Make a mistake.", confirm="never")
    with gateway.open(id=ids["rewound"]) as rewound:
        rewound.rewind("step:1")
    assert gateway.post(ids["rewound"], "release", by="nobody") == 409

    guard = "if grep -q danger; then echo Not that. >&2; exit 2; fi"
    hooked = project("hooked", PreToolUse=guard, **dict.fromkeys(HOOK_EVENTS, "true"))
    with gateway.open(None, hooked, upload=True) as conversation:
        conversation.configure(check="grep -q second notes")
        conversation.send_message("Obey the hooks.")
        conversation.run()
        ids["hooks"] = conversation.id

    ids["waiting"] = start("Add a line.", "waiting_for_confirmation", confirm="always")
    ids["failed"] = start("Add a line.", "error", max_steps=1)

    with gateway.open(None, project("in-place"), upload=False) as conversation:
        conversation.send_message("Add a line.")
        conversation.run()
        ids["in-place"] = conversation.id
    return ids


def make_automations(gateway):
    soon = datetime.now(UTC) + timedelta(seconds=3)
    yearly = {"cron": f"{soon.second} {soon.minute} {soon.hour} {soon.day} {soon.month} *"}
    gateway.ask("PUT", "automations/yearly", task="Just finish. At {{ time }}", schedule=yearly)
    wait_until(lambda: gateway.run_statuses("yearly") == ["finished"])

    webhook = {"webhook": {"source": "standard"}, "signing_secret": scenarios.SIGNING_SECRET}
    task = "Just finish. Number {{ payload.number }}"
    hook = gateway.ask("PUT", "automations/hook", task=task, **webhook)
    gateway.deliver(hook["path"], "first")
    wait_until(lambda: gateway.run_statuses("hook") == ["finished"])

    attended = {"confirm": "always", "unattended": False}
    gateway.ask("PUT", "automations/held", task="Add a line.", conversation=attended, **webhook)
    for _ in range(2):
        gateway.ask("POST", "automations/held/runs")
    wait_until(lambda: gateway.run_statuses("held") == ["queued", "running"])
    runs = {name: gateway.ask("GET", f"automations/{name}/runs") for name in ("yearly", "hook")}
    runs["held"] = gateway.ask("GET", "automations/held/runs")
    ids = {f"run-of-{name}": each[-1]["conversation"] for name, each in runs.items()}
    gateway.wait_for(ids["run-of-held"], "waiting_for_confirmation")
    return ids, runs


def make_keys(gateway):
    keys = {
        name: gateway.ask("POST", "keys", name=name, role=role)
        for name, role in {"observer": "observe", "operator": "operate", "revoked": "admin"}.items()
    }
    gateway.ask("DELETE", f"keys/{keys['revoked']['id']}")
    return {name: issued["key"] for name, issued in keys.items()}


def wedge(gateway, folder, **settings):
    """Take over and release while a check or a hook runs. Release 0.1.0 cannot fold such a log."""
    with gateway.open(None, folder, upload=True) as conversation:
        if settings:
            conversation.configure(**settings)
        conversation.send_message("Just finish.")
        id = conversation.id

    def routine_runs():
        events = gateway.events(id)
        routines = [e["payload"]["call"]["action_id"] for e in events if e["kind"] == "routine"]
        return any(e["kind"] == "started" and e["payload"]["action_id"] in routines for e in events)

    wait_until(routine_runs)
    gateway.post(id, "takeover", by="ada")
    gateway.post(id, "release", by="ada")
    wait_until(lambda: gateway.try_("GET", f"conversations/{id}")[0] == 500)
    return id


def describe(gateway, id):
    events = gateway.events(id)
    with gateway.open(id=id) as conversation:
        diff = conversation.diff()
    return {
        "summary": gateway.summary(id),
        "counted": [event["seq"] for event in events if not event["void"]],
        "void": [event["seq"] for event in events if event["void"]],
        "diff": diff,
    }


async def keep_recent_records(home):
    """Turn off the expiry of runs and waiting deliveries, so that the fixture keeps them."""
    connection = await nats.connect((home / "nats" / "url").read_text().strip())
    jetstream = connection.jetstream()
    config = (await jetstream.stream_info("KV_handrail_recent")).config
    await jetstream.update_stream(config, max_age=0)
    await connection.close()


def pack(home, file):
    wait_until(lambda: not list((home / "nats").glob("*.ports")))  # nats-server has stopped
    with tarfile.open(file, "w:xz") as archive:
        for path in [home / "nats/jetstream", *home.glob("handrail.db*"), home / "keys"]:
            archive.add(path, path.relative_to(home))


def make_scenarios(home, target):
    with served("up") as gateway:
        ids = make_conversations(gateway)
        of_runs, runs = make_automations(gateway)
        deleted = gateway.ask("POST", "conversations")["id"]
        gateway.ask("DELETE", f"conversations/{deleted}")
        expected = {"keys": make_keys(gateway), "runs": runs, "deleted": deleted}
        expected["automations"] = gateway.ask("GET", "automations")
    handrail("run", "Add a line.", "--upload", "--workspace", project("command-line"))
    with served("up") as gateway:
        expected["list"] = gateway.ask("GET", "conversations?limit=100")["conversations"]
        ids |= of_runs | {"command-line": expected["list"][0]["id"]}
        expected["cost"] = gateway.ask("GET", "cost")
        expected["conversations"] = {name: describe(gateway, id) for name, id in ids.items()}
        verified = gateway.ask("POST", f"conversations/{ids['team']}/verifications")
        expected["signers"] = verified["keys"]
        for name in ("team", "fork", "rewound", "hooks"):
            handrail("export", ids[name], target / f"scenarios-{name}.zip")
    with served("serve", "gateway") as gateway:
        [hook] = [each for each in expected["automations"] if each["name"] == "hook"]
        # The delivery stays in the inbox, as no automation service is running.
        gateway.deliver(hook["path"], "kept")
        asyncio.run(keep_recent_records(home))
        handrail("backup", target / "scenarios.backup")
    pack(home, target / "scenarios.tar.xz")
    expected["stopped_by_restore"] = stopped_by_restore(home, target, expected["conversations"])
    return expected


def stopped_by_restore(home, target, before):
    """Describe the conversations that were running, in the state that a restore leaves."""
    os.environ["HANDRAIL_HOME"] = str(home.with_name("restored"))
    handrail("restore", target / "scenarios.backup")
    with served("serve", "gateway") as gateway:
        after = {name: describe(gateway, each["summary"]["id"]) for name, each in before.items()}
    stopped = {name: each for name, each in after.items() if each != before[name]}
    for each in stopped.values():
        del each["summary"]["updated_at"]  # the time of the restore
    return stopped


def make_wedged(home, target):
    with served("up") as gateway:
        sound = gateway.ask("POST", "conversations", task="Just finish.")["id"]
        gateway.wait_for(sound, "finished")
        ids = {
            "check": wedge(gateway, project("wedged-check"), check=SLOW_COMMAND),
            "stop-hook": wedge(gateway, project("wedged-hook", Stop=SLOW_COMMAND)),
        }
        expected = {"wedged": ids, "sound": describe(gateway, sound)}
    handrail("backup", target / "wedged.backup")
    pack(home, target / "wedged.tar.xz")
    return expected


def main(target):
    root = Path(tempfile.mkdtemp(prefix="handrail-"))
    (root / "bin").mkdir()
    for name in programs.PACKAGES:
        shutil.copy(programs.find(name, CACHE), root / "bin")
    (root / "projects").mkdir()
    os.chdir(root / "projects")
    with ScriptedModel(scenarios.SCRIPTS) as model:
        os.environ.clear()
        os.environ.update(
            PATH=f"{root / 'bin'}:/usr/bin:/bin",
            HOME=str(root / "home"),
            USER="ada",
            HANDRAIL_API_KEY=scenarios.ADMIN_KEY,
            HANDRAIL_MODEL=model.name,
            HANDRAIL_BASE_URL=model.url,
        )
        for name, make in {"scenarios": make_scenarios, "wedged": make_wedged}.items():
            os.environ["HANDRAIL_HOME"] = str(root / name)
            expected = make(root / name, target)
            (target / f"{name}.json").write_text(json.dumps(expected, indent=1) + "\n")
    shutil.rmtree(root)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
