"""Tests of how events are rendered on a terminal."""

import pytest

from handrail._cli.render.conversation_view import ConversationView
from handrail_schemas.rpc.queries import Frame
from tests.support.story import Story

HOSTILE = "\x1b[2J\x1b]0;title\x07[red]:smile:\r\x9b\u202e"


@pytest.fixture
def story():
    story = Story()
    story.view = ConversationView(story.state, json=False)
    story.listeners.append(story.view.show)
    story.add("user.created", workspace="/w"), story.add("user.message", text="task")
    return story


def act(story, tool, **arguments):
    calls = [{"action_id": "a", "tool": tool, "arguments": arguments}]
    story.add("agent.action", turn=story.state.turn, heard=1, calls=calls)


def test_untrusted_text_is_rendered_literally(story, capsys):
    story.view.show(Frame(type="text", work="think:1", text=HOSTILE))
    act(story, "terminal", command=HOSTILE)
    story.perform("a", output=HOSTILE, notes=[HOSTILE])
    story.add("user.message", text=HOSTILE)
    shown = capsys.readouterr().out
    assert shown.count(r"\x1b[2J\x1b]0;title\x07[red]:smile:\r\x9b\u202e") == 5
    assert not set(shown) & set("\x1b\x07\r\x9b\u202e")


@pytest.mark.parametrize("frames", [[], ["Hello "], ["Hello ", "there."]])
def test_streamed_text_is_shown_once_however_much_arrived_live(story, capsys, frames):
    for text in frames:
        story.view.show(Frame(type="text", work="think:1", text=text))
    story.reply(text="Hello there.")
    story.view.show(Frame(type="text", work="think:1", text="late"))
    assert capsys.readouterr().out.split("task")[-1].strip() == "Hello there."


def test_an_action_that_needs_approval_is_shown_in_full(story, capsys):
    act(story, "terminal", command="true\n" * 50 + " " * 5000 + "the-hidden-part\n" + "true\n" * 50)
    story.verdict("a", "ask")
    assert "the-hidden-part" in capsys.readouterr().out


def test_long_output_is_clipped(story, capsys):
    act(story, "terminal", command="seq 1000")
    story.perform("a", output="".join(f"{n}\n" for n in range(1, 1001)), exit_code=3)
    assert capsys.readouterr().out.endswith("  999\n  1000\n  exit code 3\n")
