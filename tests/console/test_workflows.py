"""Tests whole workflows in the console, against real services and a scripted model."""

import pytest
from playwright.async_api import expect

from benchmarks.long_log import write_long_log
from handrail.testing import Reply, call
from handrail_bus.admin.api_keys import ApiKeyStore
from handrail_core.conversations import ConversationStore
from handrail_schemas.events.payloads import ConversationDeletedPayload
from tests.support.bus import append_event, wait_until_idle
from tests.support.services import BLOCKING_COMMAND, FINISH, sh, tool_results

pytestmark = [pytest.mark.e2e, pytest.mark.asyncio(loop_scope="module")]


async def test_start_watch_approve_take_over_fork_and_rewind(console, log, workspace):
    page = console.page
    script = [
        Reply("I will **look** first.", [sh(f"echo live-$((6 * 7)); {BLOCKING_COMMAND}")]),
        call("file_editor", command="create", path="notes", file_text="first\n"),
        sh("git push"),
        sh("git push --force"),
        FINISH,
    ]
    await console.serve(log, script)
    await console.shows("No conversations yet")
    assert "key" not in page.url
    id = await console.begin("Write the notes.")
    await expect(page.locator(".markdown strong")).to_have_text("look")
    await console.shows("live-42")  # The command is still running.
    await page.get_by_label("Message").fill("Keep them short.")
    await page.keyboard.press("Enter")
    await console.shows("Keep them short.", ".transcript")
    (workspace / "go").touch()
    await console.shows("git push", ".whole")
    await console.press("Approve")
    await console.shows("--force", ".whole")
    assert "Keep them short." in str(console.model.requests[1])
    await expect(page.locator(".transcript .added")).to_have_text("+first")

    await console.go("Inbox")
    await console.shows("git push --force")
    await console.press("Edit")
    await page.get_by_label("Command").fill("git push --force || echo edited > pushed")
    await console.press("Approve this")
    await console.shows("Nothing needs approval")
    await console.go("Conversations")
    await page.get_by_role("link", name="Write the notes.").click()
    await console.status("Finished")
    assert (workspace / "pushed").read_text() == "edited\n"

    await console.press("Take over")
    await page.get_by_label("Command").fill("cat notes | tr a-z A-Z | tee loud")
    await page.keyboard.press("Enter")
    await console.shows("FIRST")
    await console.press("Files")
    await page.get_by_role("button", name="loud 6 B").click()
    await console.shows("FIRST", "aside")
    await console.press("Changes")
    await console.shows("+FIRST", "aside")

    await page.get_by_label("Step").fill("2")
    await expect(page.locator("main")).not_to_contain_text("FIRST")
    await console.press("Fork")
    await console.press("Make the fork")
    await console.shows("Forked after step 2")
    await console.press("Files")
    await console.shows("notes", "aside")
    await expect(page.locator("aside")).not_to_contain_text("pushed")

    await page.get_by_role("link", name="Forked after step 2").click()
    await console.shows(id)
    await console.press("Give back")
    await expect(page.get_by_label("Message")).to_be_visible()
    await wait_until_idle(log, id)
    await page.get_by_label("Step").fill("1")
    await console.press("Rewind")
    await console.shows("loud", "[aria-label='Author unknown']")
    await page.get_by_label("Keep these changes").check()
    await console.press("Rewind now")
    await console.shows("Rewound")
    assert not (workspace / "notes").exists()


async def test_a_past_step_shows_only_what_a_fork_of_it_would_keep(console, log):
    page = console.page
    await console.serve(log, [sh("echo $((6 * 7))"), "First answer.", "Second answer."])
    await wait_until_idle(log, await console.begin("Go."))
    await page.get_by_label("Message").fill("A follow-up.")
    await page.keyboard.press("Enter")
    await console.shows("Second answer.")
    await console.shows("Step 3", ".timeline")  # The text streams in before the step ends.
    for step, last in (("2", "First answer."), ("1", "42")):
        await page.get_by_label("Step").fill(step)
        await expect(page.locator(".transcript")).not_to_contain_text("A follow-up.")
        await console.shows(last, ".transcript")


async def test_the_gateway_is_killed_in_mid_run_and_nothing_is_lost(console, log, workspace):
    script = [
        sh(BLOCKING_COMMAND),
        *(sh(f"echo $((100 + {n}))") for n in range(3)),
        sh("echo last"),
        FINISH,
    ]
    await console.serve(log, script)
    id = await console.begin("Count.")
    await console.shows("touch begun")
    await console.page.get_by_label("Message").fill("Half a thought")
    await console.kill_gateway()
    await console.shows("out of reach")
    (workspace / "go").touch()
    await wait_until_idle(log, id)
    await console.start_gateway()
    await console.status("Finished")
    await expect(console.page.locator(".deed .lines")).to_have_text(["100", "101", "102", "last"])
    await expect(console.page.get_by_label("Message")).to_have_value("Half a thought")
    await expect(console.page.locator("main")).not_to_contain_text("out of reach")

    await ConversationStore(log).delete(id, ConversationDeletedPayload(by="ann"))
    await console.shows("was deleted by ann")


async def test_markup_and_script_show_as_text(console, log, workspace):
    page, evil = console.page, "<img src=x onerror=alert(1)><script>alert(2)<>"
    reply = f"{evil}\n\n[here](javascript:alert(3)) ![leak](http://127.0.0.1:1/x) &copy;"
    script = [Reply(reply, [sh(f"touch '{evil}'; ls")]), sh("rm -rf src \u202egpj.x"), FINISH]
    page.on("dialog", lambda dialog: console.complaints.append(dialog.message))
    await console.serve(log, script)
    await console.begin(evil)
    await console.status("Needs approval")
    for where in ("h1", ".message", ".markdown", ".deed .lines"):
        await console.shows(evil, where)
    await console.shows("here ![leak](http://127.0.0.1:1/x) ©", ".markdown")
    await console.shows(r"\u{202e}gpj.x", ".whole")
    for pane in ("Files", "Changes"):
        await console.press(pane)
        await console.shows(evil, "aside")
        assert await page.locator("main :is(img, script, a[href^=javascript])").count() == 0
    await console.press("Reject")
    await page.get_by_label("Tell the agent why").fill(evil)
    await console.press("Reject it")
    await console.status("Finished")
    assert evil in tool_results(console.model)[1]
    await console.go("Conversations")
    await console.shows(evil, ".listing")

    with pytest.raises(Exception, match="Trusted"):  # The browser itself refuses markup.
        await page.evaluate("document.body.innerHTML = '<b>markup</b>'")
    console.complaints[:] = [each for each in console.complaints if "Trusted" not in each]


async def test_keys_decide_what_is_offered_and_a_revoked_one_signs_out(console, log):
    page = console.page
    await append_event(log, "c", "user.created", workspace="/w")
    await console.serve(log)
    await console.go("Settings")
    await page.get_by_label("Who it is for").fill("wall screen")
    await console.press("Make a key")
    key = await page.get_by_label("It is shown this once").input_value()
    await console.press("Sign out")
    await page.get_by_label("Gateway key").fill("wrong")
    await console.press("Sign in")
    await console.shows("wrong, revoked or expired")
    await page.get_by_label("Gateway key").fill(key)
    await console.press("Sign in")
    await console.shows("Only an admin")
    await page.goto(f"{console.url}/#/c/c")
    await console.status("Idle")
    await expect(page.locator("textarea, .controls")).to_have_count(0)
    await page.goto(f"{console.url}/#/c/missing")
    await console.shows("There is no conversation missing")
    await ApiKeyStore(log.connection).revoke("default", key.split("_")[1])
    await console.shows("wrong, revoked or expired")


async def test_only_the_visible_part_of_ten_thousand_events_is_rendered(console, log):
    await write_long_log(log, "long", 10_000)
    await console.serve(log)
    await console.page.goto(f"{console.url}/#/c/long")
    await expect(console.page.get_by_text("output 2499", exact=True)).to_be_in_viewport()
    await console.page.get_by_label("Transcript").evaluate("list => list.scrollTo(0, 0)")
    await expect(console.page.get_by_text("output 0", exact=True)).to_be_in_viewport()
    assert await console.page.locator(".item").count() < 60
    await console.press("Latest")
    await expect(console.page.get_by_text("output 2499", exact=True)).to_be_in_viewport()


async def test_a_secret_is_saved_once_and_ticked_for_a_task(console, log):
    page = console.page
    await console.serve(log, [sh('echo "$NPM_TOKEN has ${#NPM_TOKEN}"'), FINISH], CONFIRM="never")
    await console.go("Settings")
    await page.get_by_label("Secret's name").fill("NPM_TOKEN")
    await page.get_by_label("Value").fill("a-made-up-value")
    await console.press("Set")
    await console.shows("Withdraw")
    await console.go("Conversations")
    await console.press("New task")
    await page.get_by_label("What should the agent do?").fill("Publish.")
    await page.get_by_label("NPM_TOKEN").check()
    await console.press("Start")
    await console.shows("<secret:NPM_TOKEN> has 15")
