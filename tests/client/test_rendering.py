"""Tests of how events are rendered on a terminal."""

import pytest

from handrail._cli.render.conversation_printer import ConversationPrinter
from handrail_schemas.events.frames import LiveProgressFrame
from tests.support.log_builder import LogBuilder

HOSTILE = "\x1b[2J\x1b]0;title\x07[red]:smile:\r\x9b\u202e"


@pytest.fixture
def builder():
    builder = LogBuilder()
    builder.view = ConversationPrinter(builder.state, json=False)
    builder.listeners.append(builder.view.show)
    builder.add("user.created", workspace="/w"), builder.add("user.message", text="task")
    return builder


def act(builder, tool, **arguments):
    calls = [{"action_id": "a", "tool": tool, "arguments": arguments}]
    builder.add("agent.action", turn=builder.state.turn, heard=1, calls=calls)


def test_untrusted_text_is_rendered_literally(builder, capsys):
    builder.view.show(LiveProgressFrame(type="text", work="think:1", text=HOSTILE))
    act(builder, "terminal", command=HOSTILE)
    builder.perform("a", output=HOSTILE, notes=[HOSTILE])
    builder.add("user.message", text=HOSTILE)
    shown = capsys.readouterr().out
    assert shown.count(r"\x1b[2J\x1b]0;title\x07[red]:smile:\r\x9b\u202e") == 5
    assert not set(shown) & set("\x1b\x07\r\x9b\u202e")


@pytest.mark.parametrize("frames", [[], ["Hello "], ["Hello ", "there."]])
def test_streamed_text_is_shown_once_however_much_arrived_live(builder, capsys, frames):
    for text in frames:
        builder.view.show(LiveProgressFrame(type="text", work="think:1", text=text))
    builder.reply(text="Hello there.")
    builder.view.show(LiveProgressFrame(type="text", work="think:1", text="late"))
    assert capsys.readouterr().out.split("task")[-1].strip() == "Hello there."


def test_an_action_that_needs_approval_is_shown_in_full(builder, capsys):
    act(
        builder,
        "terminal",
        command="true\n" * 50 + " " * 5000 + "the-hidden-part\n" + "true\n" * 50,
    )
    builder.verdict("a", "ask")
    assert "the-hidden-part" in capsys.readouterr().out


def test_long_output_is_clipped(builder, capsys):
    act(builder, "terminal", command="seq 1000")
    builder.perform("a", output="".join(f"{n}\n" for n in range(1, 1001)), exit_code=3)
    assert capsys.readouterr().out.endswith("  999\n  1000\n  exit code 3\n")
