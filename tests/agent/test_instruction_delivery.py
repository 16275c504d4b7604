"""Tests of when instructions and skills are sent to the model."""

from handrail.testing import call
from tests.support.bus import append_event, wait_until_idle
from tests.support.services import FINISH, run_services, scripted_conversation, sh, tool_results

FILES = {
    "agents.md": "<always>",
    "web/AGENTS.md": "<nested>",
    "web/app.js": "",
    "db/one.sql": "",
    ".agents/skills/ship/SKILL.md": "---\ndescription: Releasing\n---\n<on demand>",
    ".openhands/microagents/kube.md": "---\ntriggers: [k8s]\n---\n<by word>",
    ".claude/skills/sql.md": "---\ndescription: SQL\npaths: '**/*.sql'\n---\n<by path>",
}
MARKS = ["<always>", "<nested>", "<by path>", "<on demand>", "<by word>"]


async def test_each_instruction_file_or_skill_is_sent_once_and_only_when_triggered(log, workspace):
    for name, text in FILES.items():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text(text)
    script = [
        call("file_editor", command="view", path="web/app.js"),
        sh("cat db/one.sql web/app.js; echo changed > agents.md"),
        [call("skill", skill="nonesuch"), call("skill", skill="ship")],
        FINISH,
        FINISH,
    ]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, task="Not k8sx.", guidance=True) as (
            id,
            model,
        ),
    ):
        await wait_until_idle(log, id)
        await append_event(log, id, "user.message", text="Now for K8s.")
        await wait_until_idle(log, id)
    counts = [[str(request).count(mark) for mark in MARKS] for request in model.requests]
    assert counts == [[1] * n + [0] * (5 - n) for n in (1, 2, 3, 4, 5)]
    assert "there is no skill 'nonesuch'. The skills are: " in tool_results(model)[2]


async def test_the_think_and_task_tracker_tools_need_no_sandbox(log, workspace):
    plan = [{"title": "Read", "status": "done"}, {"title": "Write", "notes": "soon"}]
    script = [
        [call("think", thought="Hm."), call("task_tracker", task_list=plan)],
        call("task_tracker", command="view"),
        FINISH,
    ]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        state = await wait_until_idle(log, id)
    assert (tool_results(model)[2], state.sandbox.id) == ("[x] Read\n[ ] Write (soon)", None)
