"""Tests of the message history that is built from the log for the model."""

import json

from handrail.testing._strict import history_problem
from handrail_agent.models.drivers.interface import ModelReply, ToolCall
from handrail_agent.models.drivers.reply_assembler import ReplyAssembler
from handrail_agent.parsing.replies import to_payload
from handrail_schemas.fold.due_work import due
from tests.support.log_builder import LogBuilder
from tests.support.prompts import LiveHistory
from tests.support.random_logs import apply_move, for_many_logs


def new_history():
    builder = LogBuilder()
    history = LiveHistory(builder)
    builder.add("user.created", workspace="/w"), builder.add("user.message", text="task")
    return builder, history


def roles(history):
    return [message["role"] for message in history.messages()]


@for_many_logs
def test_every_call_has_exactly_one_result_when_the_model_is_asked(moves):
    builder, history = new_history()
    for move in moves:
        apply_move(builder, move)
        if due(builder.state, "agent"):
            messages = history.messages()
            calls = [call["id"] for message in messages for call in message.get("tool_calls", ())]
            assert [m["tool_call_id"] for m in messages if m["role"] == "tool"] == calls
            counted = [e for e in builder.events if e.actor == "agent" and not e.void]
            steps = [e.payload.get("calls", ()) for e in counted if "heard" in e.payload]
            assert len(set(calls)) == sum(map(len, steps[history.condensation.summarized :]))
            if not {"condensation", "routine"} & {event.kind for event in counted}:
                assert roles(history).count("user") == builder.state.inbox.count
            assert history_problem(messages) is None


def test_the_history_checker_detects_invalid_histories():
    user = {"role": "user", "content": "hi"}
    function = {"name": "t", "arguments": "{}"}
    calling = {"role": "assistant", "tool_calls": [{"id": "1", "function": function}]}
    result = {"role": "tool", "tool_call_id": "1", "content": "ok"}
    assert history_problem([user, calling, result]) is None
    for wrong in ([calling], [calling, user, result], [result], [calling, result] * 2):
        assert history_problem([user, *wrong])


def test_the_results_of_interrupted_calls_come_before_a_message_sent_meanwhile():
    builder, history = new_history()
    builder.reply("a", "b"), builder.verdict("a"), builder.start("a")
    builder.add("user.message", text="stop that"), builder.add("user.interrupt")
    builder.observe("a", "interrupted", output="partial\n"), builder.add("user.resume")
    assert [message["content"] for message in history.messages()[2:]] == [
        "partial",
        "[Not run: the user interrupted.]",
        "stop that",
    ]


def test_a_message_sent_during_a_model_call_is_placed_after_that_reply():
    builder, history = new_history()
    first = history.messages()
    builder.add("user.message", text="meanwhile")
    builder.reply("a", heard=1), builder.perform("a")
    assert roles(history) == ["user", "assistant", "tool", "user"]
    assert history.messages()[:1] == first


def test_content_signed_by_the_provider_is_sent_back_unchanged():
    builder, history = new_history()
    blocks = {"thinking_blocks": [{"type": "thinking", "thinking": "", "signature": "s=="}]}
    long_id, extra = "call__thought__" + "Ab+/" * 500, {"extra_content": {"signature": "g"}}
    reply = ModelReply("", [ToolCall(long_id, "terminal", '{"command": "é"}', extra)], blocks)
    payload = to_payload(reply, [], turn=1, heard=1)
    builder.add("agent.action", **payload.model_dump()), builder.perform(payload.calls[0].action_id)
    function = {"name": "terminal", "arguments": '{"command": "é"}'}
    sent = {"id": long_id, "type": "function", "function": function} | extra
    assert (
        history.messages()[1]
        == {"role": "assistant", "content": None, "tool_calls": [sent]} | blocks
    )


def test_malformed_model_output_can_be_logged_and_sent_in_the_next_request():
    builder, history = new_history()
    written = [
        '{"command": "ls',
        "null",
        "[]",
        '{"a": NaN}',
        '{"a": "\\ud800"}',
        '{"a":' * 99 + "1" + "}" * 99,
    ]
    calls = [ToolCall("", "no such.tool\ud800" * 50, text) for text in written]
    payload = to_payload(ModelReply("\ud83d" + "\ude00 \ud800", calls), [], turn=1, heard=1)
    assert not builder.add("agent.action", **json.loads(payload.model_dump_json())).void
    for each in payload.calls:
        builder.verdict(each.action_id, "deny")
    assert [each.arguments for each in payload.calls] == written
    assert (payload.text, history_problem(history.messages())) == ("😀 \ufffd", None)


def test_calls_are_told_apart_when_a_server_numbers_them_badly():
    assembler = ReplyAssembler()
    for piece in (
        {"index": 0, "id": "a", "function": {"name": "grep", "arguments": "{"}},
        {"index": 0, "id": "a", "function": {"name": "grep", "arguments": "}"}},
        {"index": 0, "id": "b", "function": {"name": "glob", "arguments": {"pattern": "*"}}},
        {"function": {"name": "finish", "arguments": "{"}},
        {"function": {"arguments": "}"}},
    ):
        assembler.add({"choices": [{"delta": {"tool_calls": [piece]}}]})
    assert [(each.name, each.arguments) for each in assembler.reply().calls] == [
        ("grep", "{}"),
        ("glob", '{"pattern": "*"}'),
        ("finish", "{}"),
    ]
