"""Every risk of a call is listed with its line number. No command here is run."""

from base64 import b64encode

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from handrail._cli.render.conversation_printer import ConversationPrinter
from handrail_runtime.worker.verdict_check import verify_verdict
from handrail_schemas import limits
from handrail_schemas.events.payloads import SecurityVerdictPayload
from handrail_schemas.fold.state import ConversationState, ToolCallState
from handrail_schemas.fold.summary import summarize
from handrail_schemas.formats.json_values import canonical
from handrail_schemas.policy.verdicts import explanation
from handrail_schemas.tools import call_digest
from handrail_security.decisions import decide
from handrail_security.risk import RiskFinding
from tests.security.test_rules import call, policy_context
from tests.support.bus import wait_until_idle
from tests.support.services import FINISH, run_services, scripted_conversation, sh

THREE_RISKS = "git push; rm -rf ~/; git reset --hard"
REASONS = [
    "`git push` publishes",
    "`rm` deletes ~/ and all that is in it",
    "`git reset --hard` can destroy work for good",
]


def risk_lines(given, tool="terminal", policy="", **settings):
    finding = decide(call(given, tool), policy_context(policy, **settings))[1]
    return [each.line for each in finding.risks]


def test_three_risks_on_one_line_are_all_named():
    finding = decide(call(THREE_RISKS), policy_context())[1]
    assert [(each.risk, each.reason, each.line) for each in finding.risks] == [
        ("HIGH", reason, 1) for reason in REASONS
    ]
    assert finding.reason == "; ".join(REASONS)


def test_medium_risks_are_listed_when_they_cause_the_approval_request():
    def reasons(command, confirm):
        return [
            each.reason for each in decide(call(command), policy_context(confirm=confirm))[1].risks
        ]

    command = "rm old.txt; echo two >> n.txt"
    assert {"`rm` deletes old.txt", "a redirection writes n.txt"} <= set(reasons(command, "always"))
    assert reasons(command, "never") == []
    assert reasons(f"{command}; git push", "always") == REASONS[:1]


def test_a_refusal_tells_the_model_of_every_risk():
    decision, finding = decide(call(THREE_RISKS), policy_context(unattended=True))
    assert decision == "deny"
    assert all(reason in finding.reason for reason in REASONS)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("ls\ntouch a", []),
        ("echo a\n" * 56 + "rm -rf src\n" + "echo b\n" * 23, [57]),
        ("git push\nls\ngit push", [1, 3]),
        ("# git push\necho 'git push'\ngit push", [3]),
        ("frobnicate\ngit push", [1, 2]),
        ("ls &&\n  cat a |\n  tee ~/.bashrc", [3]),
        ("ec\\\nho a\nec\\\nho b\ngit push", [5]),
        ("echo é\r\necho ü\r\ngit push origin\r\n", [3]),
        ("if true; then\n  ls\nelse\n  git push\nfi", [4]),
        ("f() {\n  ls\n  git push\n}\nf", [3]),
        ("{\n  ls\n  ls\n} > ~/.bashrc", [4]),
        ('git push origin "$(\n  git stash drop\n)"', [1, 2]),
        ("ls\nbash <<'END'\nls\n\ngit push\nEND", [5]),
        ("ls\nbash -c '\nls\ngit push'", [4]),
        ("ls\nbash -c $'ls\\nls\\ngit push'\nls\nls", [2]),
        ("c='git push'\nls\neval \"$c\"", [3]),
        ("cat <<END\ntext\n$(git push)\nEND", [3]),
        ("python - <<'END'\nimport shutil\n\nshutil.rmtree('src')\nEND", [4]),
        ("psql <<'END'\nselect 1;\n\ndrop table users;\nEND", [4]),
        ("ls\ngit push\nif then (", [None, 2, 3]),
    ],
)
def test_each_risk_has_its_line(command, expected):
    assert risk_lines(command) == expected


def test_risks_of_other_tools_have_line_numbers_too():
    cell = "import shutil\n!git push\n\nshutil.rmtree('src')\n!git push"
    assert risk_lines({"code": cell}, "python") == [2, 4, 5]
    assert risk_lines({"code": "%%bash\nls\ngit push"}, "python") == [3]
    hooks = {"event": "Stop", "commands": ["ls\nls", "git push"], "secrets": [], "own": False}
    given = policy_context()
    given = type(given)(given.settings, routine="Stop")
    assert [each.line for each in decide(call(hooks, "handrail.hooks"), given)[1].risks] == [3]
    page = "on_site('example.com')\n\nclick('1')\nclick('2')"
    assert risk_lines({"code": page}, "browser") == [3, 4]
    assert risk_lines({"command": "view", "path": "~/.ssh/id_rsa"}, "file_editor") == [None]


def test_a_rule_that_asks_hides_no_risk_and_no_other_rule():
    policy = "[[ask]]\ncommand='make'\nreason='Slow.'\n[[ask]]\npath='docs'\nreason='Frozen.'"
    opinion = RiskFinding("HIGH", "reviewer", "the reviewer objects")
    finding = decide(call("rm -rf src\nmake\nls docs"), policy_context(policy), [opinion])[1]
    assert [(each.line, each.reason.split()[-1]) for each in finding.risks] == [
        (None, "objects"),
        (1, "it"),
        (2, "Slow."),
        (3, "Frozen."),
    ]


def test_over_the_limit_the_worst_risks_are_listed_and_the_rest_counted():
    command = "\n".join([f"frob{n}x" for n in range(limits.NAMED_RISKS + 20)] + ["git push"])
    *listed, last = decide(call(command), policy_context())[1].risks
    assert len(listed) == limits.NAMED_RISKS
    assert listed[-1].reason == REASONS[0]
    assert last.reason == "and 21 more, which are not listed"


def test_a_verdict_without_a_list_of_risks_still_verifies_and_is_explained():
    key, given = Ed25519PrivateKey.generate(), call("git push")
    fields = {"action_id": "a", "digest": call_digest(given), "decision": "ask", "risk": "HIGH"}
    fields |= {"rule": "publishes", "reason": REASONS[0]}
    signature = key.sign(canonical(["handrail-verdict-1", "t", "c", *fields.values()]))
    verdict = SecurityVerdictPayload(**fields, signature=b64encode(signature).decode())
    action = ToolCallState(given, "r", verdict, approved=True)
    assert verify_verdict(action, "t", "c", key.public_key().public_bytes_raw()) is None
    assert explanation(verdict, given) == [f"HIGH: {REASONS[0]}"]


async def test_the_summary_and_the_prompt_name_each_risk(log, workspace, capsys):
    command = "echo a\n" * 56 + "git push; git reset --hard\n" + "echo b\n" * 23
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [sh(command), FINISH]) as (id, _),
    ):
        state = await wait_until_idle(log, id)
    [pending] = summarize(state).pending
    assert [(each.reason, each.line) for each in pending.risks] == [
        (REASONS[0], 57),
        (REASONS[2], 57),
    ]
    ConversationPrinter(ConversationState(id), json=False).question(state.next_action)
    assert capsys.readouterr().out.splitlines()[-2:] == [
        f"  HIGH: {reason} (line 57: git push; git reset --hard)" for reason in REASONS[::2]
    ]
