"""No click does something that the user did not see, and no double click does anything twice.

The tests share one stack and one browser. The model is scripted.
"""

import asyncio
import hashlib
import threading

import pytest
from playwright.async_api import expect

from benchmarks.long_log import write_long_log
from handrail.testing import Reply, call
from handrail_bus.admin.api_keys import ApiKeyStore
from handrail_schemas.api.keys import CreateApiKeyRequest
from tests.support.bus import append_event, wait_for_state, wait_until_idle
from tests.support.folders import write
from tests.support.projects import HOOKS, hooks
from tests.support.services import BLOCKING_COMMAND, FINISH, delegate, sh
from tests.support.waiting import WAIT_SECONDS, eventually

pytestmark = [pytest.mark.e2e, pytest.mark.asyncio(loop_scope="module")]

FIRST, SECOND = sh("git push; touch first"), sh("git push --force; touch second")


def create(path, text):
    return call("file_editor", command="create", path=path, file_text=text)


async def open_finished(console, script=(FINISH,), **settings):
    id = await console.start(script, **settings)
    await wait_until_idle(console.log, id)
    await console.open(id)
    return id


async def commands(console, id):
    """Return the commands that a user ran in a takeover."""
    actions = await console.counted(id, "action")
    return [each["arguments"] for each in actions if "by" in each]


async def lose_one_answer(page, pattern):
    """The gateway does the work of the next POST, and its answer never reaches the page."""
    lost = []

    async def relay(route):
        if route.request.method != "POST" or lost:
            return await route.fallback()
        lost.append(await route.fetch())
        return await route.abort()

    await page.route(pattern, relay)


# Approvals


@pytest.mark.parametrize(
    ("view", "button"),
    [("chat", "Approve"), ("chat", "Reject it"), ("inbox", "Always in this conversation")],
)
async def test_two_clicks_give_one_answer(shared, view, button):
    id = await shared.start([[FIRST, SECOND], FINISH])
    await wait_for_state(shared.log, id, lambda state: len(state.pending) == 2)
    await (shared.open(id) if view == "chat" else shared.go("Inbox"))
    # A card that is answered goes away, and the other one takes its place.
    card = shared.page.locator(".approval").nth(-1 if view == "chat" else 0)
    await expect(shared.page.locator(".approval")).to_have_count(2)
    if button == "Reject it":
        await shared.press("Reject", card)
    await shared.press_twice(button, card)
    await expect(shared.page.locator(".approval")).to_have_count(1)
    await expect(shared.button("Approve")).to_be_enabled()
    assert len(await shared.counted(id, "approval")) == 1


async def test_a_button_that_has_just_appeared_or_moved_takes_no_click(shared):
    click_approve_when = """(cards) => { window.clicked = new Promise((done) => {
      const observer = new MutationObserver(() => {
        const found = document.querySelectorAll(".approval");
        if (found.length !== cards) return;
        observer.disconnect();
        setTimeout(() => done(found[cards - 1].querySelector("button").click()), 200);
      });
      observer.observe(document.body, {subtree: true, childList: true});
    })}"""
    older, newer = [await shared.start([each, FINISH]) for each in (FIRST, SECOND)]
    states = [await wait_until_idle(shared.log, id) for id in (older, newer)]
    await shared.page.evaluate(click_approve_when, 2)
    await shared.go("Inbox")
    await shared.page.evaluate("clicked")
    await expect(shared.button("Approve").last).to_be_enabled()
    assert [await shared.counted(id, "approval") for id in (older, newer)] == [[], []]

    # Somebody else answers the upper card, and the lower one moves up.
    upper = 1 if "second" in await shared.page.locator(".whole").first.inner_text() else 0
    await shared.page.evaluate(click_approve_when, 1)
    answer = {"action_id": states[upper].pending[0].id, "approved": False}
    await append_event(shared.log, states[upper].id, "user.approval", **answer)
    await shared.page.evaluate("clicked")
    await expect(shared.button("Approve")).to_be_enabled()
    answers = [await shared.counted(state.id, "approval") for state in states]
    assert (answers[upper], answers[1 - upper]) == ([answer], [])


async def test_cards_keep_their_order_in_the_inbox(shared):
    older = await shared.start([FIRST, FINISH])
    await wait_until_idle(shared.log, older)
    await wait_until_idle(shared.log, await shared.start([SECOND, FINISH]))
    await shared.go("Inbox")
    cards = shared.page.locator(".whole")
    await expect(cards).to_contain_text(["first", "second"])
    await append_event(shared.log, older, "user.pause")  # It is now the latest to have changed.
    await wait_until_idle(shared.log, await shared.start([sh("git push; touch third"), FINISH]))
    await expect(cards).to_have_count(3)
    await expect(cards).to_contain_text(["first", "second", "third"])


async def test_every_risk_is_named_with_its_line(shared):
    lines = [f"echo {number}" for number in range(1, 81)]
    lines[69], lines[74] = "rm -rf ~/", "git reset --hard"
    script = [sh("git push; rm -rf ~/; git reset --hard"), sh("\n".join(lines)), FINISH]
    id = await open_finished(shared, script)
    risks = shared.page.locator(".approval .risks li")
    await expect(risks).to_have_count(3)
    for word in ("push", "rm", "reset"):
        await shared.shows(word, ".approval .risks")
    [asked] = (await wait_until_idle(shared.log, id)).pending
    await append_event(shared.log, id, "user.approval", action_id=asked.id, approved=False)
    await expect(risks).to_contain_text(["Line 70, HIGH", "Line 75, HIGH"])
    await expect(risks.locator("pre")).to_have_text([lines[69], lines[74]])
    await expect(shared.page.locator(".risky")).to_have_text([lines[69], lines[74]])
    for risk in await risks.all():
        await expect(risk).to_be_in_viewport(ratio=1)
    await expect(shared.page.locator(".deed .risks li").last).to_contain_text("Line 75, HIGH")
    await expect(shared.page.locator(".deed .risks li").last).to_be_visible()


# The Inbox


async def test_a_sub_agent_asks_once_and_also_after_its_parent_has_finished(shared):
    child_script = [FIRST, FINISH, SECOND, FINISH]
    id = await shared.start([delegate("Push it."), FINISH], {"Push it.": child_script})
    [child] = (await wait_for_state(shared.log, id, lambda state: state.pending)).children
    await shared.go("Inbox")
    await shared.shows(f"a sub-agent of {id}")
    await expect(shared.button("Approve")).to_be_enabled()  # This fails if there are two.
    await shared.shows("1", "nav .count")
    await shared.press("Approve")
    await wait_for_state(shared.log, id, lambda state: state.status == "finished")

    await append_event(shared.log, child, "user.message", text="Once more.")
    await shared.shows("--force", ".whole")
    await shared.press("Approve")
    await eventually((shared.workspace / "second").exists)


async def test_the_inbox_says_when_its_state_is_unknown(shared):
    await shared.go("Inbox")
    await shared.shows("Nothing needs approval")
    await shared.persister.aclose()
    try:
        await shared.shows("It is not known what needs approval now. No persister is running.")
        await expect(shared.page.locator("main")).not_to_contain_text("Nothing needs approval")
        await shared.shows("?", "nav .count")
    finally:
        await shared.start_persister()
    await shared.shows("Nothing needs approval")


@pytest.mark.slow
async def test_the_inbox_does_not_trust_an_old_answer_while_the_list_hangs(shared):
    await shared.go("Inbox")
    await shared.shows("Nothing needs approval")
    await shared.page.route("**/conversations?*", lambda route: None)
    await shared.shows("It is not known what needs approval now. No answer came in time.")


# The takeover terminal, and messages


async def test_pasted_and_typed_ahead_commands_run_exactly_and_in_order(shared):
    folder = shared.workspace
    for name in ("build", "src"):
        (folder / name).mkdir()
    id = await open_finished(shared)
    await shared.press("Take over")
    pasted = "rm -rf build\nls src\ncat > made <<'END'\n  two\tlines\n\nEND"
    await shared.paste("Command", pasted)
    await shared.page.keyboard.press("Enter")
    ahead = [BLOCKING_COMMAND, "echo 1 >> order", "echo 2 >> order"]
    for command in ahead:
        await shared.page.keyboard.type(f"{command}\n")
    await shared.page.keyboard.type("echo half")
    await eventually((folder / "begun").exists)
    await expect(shared.page.locator(".queued pre")).to_contain_text(ahead[1:])
    (folder / "go").touch()
    await expect(shared.page.locator(".queued")).to_have_count(0)
    await eventually(lambda: (folder / "order").exists() and "2" in (folder / "order").read_text())
    assert await commands(shared, id) == [{"command": each} for each in (pasted, *ahead)]
    assert (folder / "order").read_text() == "1\n2\n"
    assert (folder / "made").read_text() == "  two\tlines\n\n"
    assert [(folder / name).exists() for name in ("build", "src")] == [False, True]
    await expect(shared.page.get_by_label("Command")).to_have_value("echo half")


async def test_typed_ahead_text_is_not_sent_as_input_or_run_after_an_interrupt(shared):
    folder, not_run = shared.workspace, shared.page.get_by_label("Not run")
    id = await open_finished(shared)
    await shared.press("Take over")
    asks = f"{BLOCKING_COMMAND}; read -p 'Name? ' name; echo \"$name\" > name"
    await shared.enter("Command", asks)
    await shared.enter("Command", "touch later")
    (folder / "go").touch()
    await expect(not_run).to_contain_text("touch later")
    await shared.shows("input>", ".terminal")
    await shared.enter("Command", "Ann")
    await shared.press("Run them now")
    await eventually((folder / "later").exists)
    assert (folder / "name").read_text() == "Ann\n"

    endless = "touch looping; while echo .; do sleep .1; done"
    await shared.enter("Command", endless)
    await shared.enter("Command", "touch never")
    await eventually((folder / "looping").exists)
    await shared.press("Interrupt")
    await expect(not_run).to_contain_text("touch never")
    sent = [each["command"] for each in await commands(shared, id)]
    assert sent == [asks, "Ann", "touch later", endless]


async def test_commands_wait_for_the_agents_command_and_for_hooks(shared):
    folder = shared.workspace
    write(folder, {HOOKS: hooks(PostToolUse="echo hook >> order")})
    id = await shared.start(
        [sh(BLOCKING_COMMAND), FINISH], guidance=True, hooks=True, confirm="never"
    )
    await shared.open(id)
    await eventually((folder / "begun").exists)
    await shared.press("Take over")
    typed = ["echo 1 >> order", "echo 2 >> order", "touch last"]
    for command in typed:
        await shared.enter("Command", command)
    await expect(shared.page.locator(".queued pre")).to_contain_text(typed)
    (folder / "go").touch()
    await eventually((folder / "last").exists)
    assert (folder / "order").read_text().split()[:5] == ["hook", "1", "hook", "2", "hook"]
    assert await commands(shared, id) == [{"command": each} for each in typed]


async def test_messages_that_are_typed_ahead_arrive_separately_and_in_order(shared):
    id = await open_finished(shared, [FINISH] * 4)
    free = asyncio.Event()

    async def delay(route):
        await free.wait()
        await route.fallback()

    await shared.page.route("**/events", delay)
    await shared.page.get_by_label("Message").focus()
    await shared.page.keyboard.type("one\ntwo\nthree\n")
    free.set()
    await expect(shared.page.locator(".message")).to_have_count(4)
    texts = [each["text"] for each in await shared.counted(id, "message")]
    assert texts == [shared.task, "one", "two", "three"]


async def test_a_reply_that_missed_a_message_is_shown_above_it_and_does_not_run(shared):
    asked, free = threading.Event(), threading.Event()

    def reply(_):
        asked.set()
        free.wait(WAIT_SECONDS)
        return Reply("I will remove it.", [sh("rm notes")])

    (shared.workspace / "notes").write_text("mine\n")
    id = await shared.start([reply, "I left it."])
    await shared.open(id)
    await eventually(asked.is_set)
    await shared.enter("Message", "Stop, leave that file alone.")
    await shared.shows("leave that file alone", ".transcript")
    free.set()
    await shared.status("Finished")
    order = [shared.task, "I will remove it.", "rm notes", "Stop, leave", "I left it."]
    await expect(shared.page.locator(".item")).to_contain_text(order)
    await shared.shows("not run", ".deed .badge")
    assert (shared.workspace / "notes").exists()


# Scrolling


async def test_a_scroll_up_as_a_conversation_opens_is_not_undone(shared):
    scroll_up_when_the_end_is_rendered = """() => {
      const observer = new MutationObserver(() => {
        const list = document.querySelector("[aria-label=Transcript]");
        if (!list?.textContent.includes("output 99")) return;
        observer.disconnect();
        list.scrollTo(0, 0);
      });
      observer.observe(document.body, {subtree: true, childList: true});
    }"""
    page, id = shared.page, shared.workspace.name
    first = page.get_by_text("output 0", exact=True)
    await write_long_log(shared.log, id, 400)
    await page.evaluate(scroll_up_when_the_end_is_rendered)
    await shared.open(id)
    await expect(first).to_be_visible()
    await expect(shared.button("Latest")).to_be_visible()

    await append_event(shared.log, id, "user.takeover", by="pat")  # This adds a row at the end.
    await shared.shows("pat has control")
    await expect(first).to_be_in_viewport()
    await shared.press("Latest")
    await expect(page.get_by_text("output 99", exact=True)).to_be_in_viewport()


# Double clicks, and requests that are tried again


async def test_two_clicks_on_a_control_act_once(shared):
    id = await shared.start([sh(BLOCKING_COMMAND), FINISH, FINISH])
    await shared.open(id)
    await eventually((shared.workspace / "begun").exists)
    await shared.button("Pause").dblclick(delay=100)
    await shared.status("Paused")
    await shared.press_twice("Resume")
    await shared.status("Running")
    await shared.press_twice("Interrupt")
    await shared.status("Paused")
    await wait_until_idle(shared.log, id)
    await shared.press_twice("Take over")
    await shared.status("Taken over")
    await shared.press_twice("Give back")
    await shared.status("Finished")
    for kind in ("pause", "resume", "interrupt", "takeover", "release"):
        assert len(await shared.counted(id, kind)) == 1, kind


@pytest.mark.parametrize("how", ["two clicks", "a lost answer"])
async def test_start_fork_and_run_now_happen_once(shared, how):
    page, task = shared.page, f"Once after {how}."
    shared.scripts[task] = [sh("ls"), FINISH]

    async def press(name, route, within=None):
        if how == "two clicks":
            return await shared.press_twice(name, within)
        await lose_one_answer(page, route)
        await shared.press(name, within)
        await shared.shows("The gateway cannot be reached.")
        return await shared.press(name, within)

    async def listed():
        return len((await shared.api("GET", "/conversations?limit=1000"))["conversations"])

    before = await listed()
    await shared.press("New task")
    await page.get_by_label("What should the agent do?").fill(task)
    await page.get_by_label("Path on the runtime's host").fill(str(shared.workspace))
    await press("Start", "**/conversations")
    await shared.status("Finished")
    await shared.press("Fork")
    await press("Make the fork", "**/forks")
    await shared.shows("Forked after step 2")
    assert await listed() == before + 2

    name = await create_automation(shared, task)
    await press("Run now", "**/runs", card := page.get_by_label(name))
    await expect(card).to_contain_text("Finished")
    assert len(await shared.api("GET", f"/automations/{name}/runs")) == 1
    await shared.press("Run now", card)  # A separate click starts a second run.
    await expect(card.get_by_text("just now")).to_have_count(2)


# Secrets, keys and automations


async def test_a_secret_is_stored_exactly_and_is_not_discarded_without_confirmation(shared):
    page = shared.page
    pem = "-----BEGIN MADE-UP KEY-----\nbWFkZS11cA==\n  c2Vjb25k\n-----END MADE-UP KEY-----\n"
    values = {"PEM": pem, "WINDOWS_PEM": pem.replace("\n", "\r\n"), "SHORT": "made-up-value\n"}
    await shared.go("Settings")
    for name, value in values.items():
        await page.get_by_label("Secret's name").fill(name)
        await shared.paste("Value", value)
        await shared.press("Set")
        await expect(page.get_by_label("Secret's name")).to_have_value("")

    await page.get_by_label("Secret's name").fill("PEM")
    await page.get_by_label("Value").fill("something-else")
    await shared.press_twice("Set")
    await shared.shows("Replace PEM?", "dialog")
    await shared.press("Cancel")

    task = "Digest the secrets."
    digests = [f'printf %s "${name}" | sha256sum > {name}.sum' for name in values]
    shared.scripts[task] = [sh("\n".join(digests)), FINISH]
    body = {"task": task, "workspace": str(shared.workspace), "confirm": "never"}
    made = await shared.api("POST", "/conversations", body | {"saved_secrets": list(values)})
    await wait_until_idle(shared.log, made["id"])
    for name, value in (values | {"SHORT": "made-up-value"}).items():
        digest = (shared.workspace / f"{name}.sum").read_text().split()[0]
        assert digest == hashlib.sha256(value.encode()).hexdigest(), name

    await shared.press_twice("Withdraw", page.locator(".row", has_text="SHORT"))
    await shared.shows("Withdraw SHORT?", "dialog")
    assert len(await shared.api("GET", "/secrets")) == 3
    await shared.press_twice("Withdraw it")
    await expect(shared.button("Withdraw")).to_have_count(2)
    await expect(page.locator("dialog")).to_have_count(0)
    assert [each["name"] for each in await shared.api("GET", "/secrets")] == ["PEM", "WINDOWS_PEM"]

    await shared.open(made["id"])  # A conversation's own secrets ask too.
    await page.get_by_label("Secret's name").fill("PEM")
    await page.get_by_label("Value").fill("something-else")
    await shared.press("Set")
    await shared.shows("Replace PEM?", "dialog")
    assert len(await shared.counted(made["id"], "secret")) == 3
    await shared.press("Replace it")
    await expect(page.get_by_label("Secret's name")).to_have_value("")
    assert len(await shared.counted(made["id"], "secret")) == 4


async def test_a_restored_key_is_off_until_an_admin_turns_it_on(shared):
    keyring = ApiKeyStore(shared.log.connection)
    key = await keyring.create("default", CreateApiKeyRequest(name="wall screen", role="observe"))
    await keyring.disable_all()
    await shared.go("Settings")
    row = shared.page.get_by_role("group", name="wall screen")
    await expect(row).to_contain_text("Off: restored from a backup")
    await shared.press("Turn on", row)
    await shared.press("Turn it on")
    await expect(row).not_to_contain_text("Off")
    assert [each.enabled for each in await keyring.list("default")] == [True]
    await shared.press_twice("Revoke", row)
    assert [each.id for each in await keyring.list("default")] == [key.id]
    await shared.press("Revoke it")
    await expect(row).to_have_count(0)


def definition(console, task):
    yearly = {"cron": "0 0 29 2 *", "time_zone": "UTC"}
    return {"task": task, "schedule": yearly, "conversation": {"workspace": str(console.workspace)}}


async def create_automation(console, task):
    name = f"job-{console.workspace.name}"
    await console.api("PUT", f"/automations/{name}", definition(console, task))
    await console.go("Automations")
    return name


@pytest.mark.parametrize(
    ("answer", "status"),
    [("Stop the work and delete", "paused"), ("Delete, and let the work go on", "finished")],
)
async def test_deleting_an_automation_asks_what_becomes_of_its_active_run(shared, answer, status):
    shared.scripts["Work for long."] = [sh(BLOCKING_COMMAND), FINISH]
    name = await create_automation(shared, "Work for long.")
    await shared.api("POST", f"/automations/{name}/runs", {})
    await eventually((shared.workspace / "begun").exists)
    [run] = await shared.api("GET", f"/automations/{name}/runs")
    await shared.press("Delete", card := shared.page.get_by_label(name, exact=True))
    await shared.shows("It has 1 active run", "dialog")
    link = shared.page.locator("dialog a")
    assert (await link.get_attribute("href")).endswith(run["conversation"])
    await shared.press(answer)
    await expect(card).to_have_count(0)
    (shared.workspace / "go").touch()
    assert (await wait_until_idle(shared.log, run["conversation"])).status == status


async def test_a_stale_form_does_not_overwrite_an_automation_without_confirmation(shared):
    name = await create_automation(shared, "The first task.")
    await shared.press("Edit", shared.page.get_by_label(name))
    await shared.api("PUT", f"/automations/{name}", definition(shared, "Somebody else's task."))
    await shared.press("Save")
    await shared.shows("It was changed after you opened this form.")
    await shared.press("Cancel")
    stored = {each["name"]: each["task"] for each in await shared.api("GET", "/automations")}
    assert stored[name] == "Somebody else's task."


# Rewinds, changes, and conversations that have stopped


async def test_a_rewind_shows_what_it_will_do_and_does_only_that(shared):
    page, folder = shared.page, shared.workspace
    (folder / ".gitignore").write_text("node_modules/\n")
    (folder / "node_modules").mkdir()
    (folder / "node_modules/library.js").write_text("1\n")
    script = [sh("ls"), [create(name, "agent\n") for name in ("undone", "clash", "late")], FINISH]
    id = await open_finished(shared, script)
    await append_event(shared.log, id, "user.takeover", by="pat")
    typed = {"tool": "terminal", "arguments": {"command": "echo pat > doubtful"}}
    await append_event(shared.log, id, "user.action", by="pat", action_id="typed", **typed)
    await wait_until_idle(shared.log, id)
    shared.scripts[shared.task].append(FINISH)
    await append_event(shared.log, id, "user.release", by="pat")
    await wait_until_idle(shared.log, id)
    await shared.shows("Step 4", ".timeline")
    (folder / "notes.md").write_text("mine\n")
    (folder / "clash").write_text("mine\n")

    def listed(title):
        return expect(page.get_by_role("region", name=title).locator("li"))

    await page.get_by_label("Step").fill("1")
    await shared.press("Rewind")
    await listed("Will be undone").to_have_text(["late", "undone"])
    await listed("Will be kept").to_have_text(["notes.md"])
    await listed("Clashes").to_have_text(["clash"])
    await listed("Author unknown").to_have_text(["doubtful"])
    await listed("Not protected").to_contain_text(["node_modules"])
    assert await shared.faults() == []
    rewind = page.locator("dialog button.primary")
    await expect(rewind).to_have_attribute("disabled", "")
    await shared.press("Leave these files as they are")
    await listed("Will be kept").to_have_text(["clash", "notes.md"])
    await expect(rewind).to_have_attribute("disabled", "")
    await page.get_by_label("Undo these changes too").check()
    await listed("Will be undone").to_have_text(["doubtful", "late", "undone"])

    (folder / "late").unlink()
    await shared.press("Rewind now")
    await shared.shows("The files changed after this preview was made")
    await listed("Will be undone").to_have_text(["doubtful", "undone"])
    assert await shared.counted(id, "rewind") == []
    await shared.press_twice("Rewind now")
    await shared.shows("Rewound, with 2 files put back or removed. Changes that were kept: clash")
    assert len(await shared.counted(id, "rewind")) == 1
    left = {each.name for each in folder.iterdir()}
    assert left == {".gitignore", "node_modules", "clash", "notes.md"}
    assert (folder / "clash").read_text() == "mine\n"


async def test_changed_files_that_hold_a_secret_are_named_with_a_warning(shared):
    task, value = "Store the token.", "made-up-token-value"
    (shared.workspace / "old.txt").write_text("before\n")
    writes = [sh('echo "$TOKEN" >> old.txt'), sh('echo "$TOKEN" > new.txt')]
    shared.scripts[task] = [*writes, FINISH]
    body = {"task": task, "workspace": str(shared.workspace), "confirm": "never"}
    made = await shared.api("POST", "/conversations", body | {"secrets": {"TOKEN": value}})
    await wait_until_idle(shared.log, made["id"])
    await shared.open(made["id"])
    await shared.press("Changes")
    warnings = shared.page.locator(".withheld")
    await expect(warnings).to_contain_text(["new.txt was added", "old.txt was modified"])
    await expect(warnings.first).to_contain_text("holds the secret TOKEN")
    shown = await shared.page.locator("main").inner_text()
    assert "No file has changed" not in shown
    assert value not in shown
    await shared.page.get_by_label("Step").fill("1")
    await expect(warnings).to_have_count(1)
    await expect(warnings).to_contain_text(["old.txt was modified"])


async def test_a_parent_shows_the_sub_agent_that_it_waits_for(shared):
    id = await shared.start(
        [delegate("Hold on."), FINISH], {"Hold on.": [sh(BLOCKING_COMMAND), FINISH]}
    )
    [child] = (await wait_for_state(shared.log, id, lambda state: state.children)).children
    await eventually((shared.workspace / "begun").exists)
    await append_event(shared.log, child, "user.pause")
    (shared.workspace / "go").touch()
    await shared.open(id)
    await shared.shows("waits for the stopped sub-agents", ".dock")
    assert (await shared.page.locator(".dock a").get_attribute("href")).endswith(child)
    await shared.press("Resume")
    await shared.status("Finished")


async def test_lost_events_are_reported_and_continuing_needs_confirmation(shared):
    id = await open_finished(shared, [FIRST, FINISH])
    await append_event(
        shared.log, id, "persister.lost", first=7, last=9, count=3, started=["$ git push"]
    )
    await shared.shows("The log lost 3 events of this conversation here.", ".transcript")
    await shared.shows("more may have run than it shows", ".dock")
    await shared.press("Resume")
    await shared.shows("Go on without the lost events?", "dialog")
    assert await shared.counted(id, "resume") == []
    await shared.press("Accept the loss and resume")
    await shared.status("Finished")
    assert not (shared.workspace / "first").exists()


async def test_a_conversation_that_cannot_be_read_shows_the_cause(shared):
    await append_event(shared.log, "newer", "user.created", workspace="/w", rules=99)
    await shared.page.goto(f"{shared.url}/#/c/newer")
    await shared.shows("Conversation newer needs a newer release.")
