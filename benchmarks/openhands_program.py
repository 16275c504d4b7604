"""One task on the OpenHands SDK, which has no command of its own. Runs in the SDK's environment.

There is no condenser, visualizer, analyzer, sandbox or streaming: each would only add to its time.
"""

import sys

from openhands.sdk import LLM, Agent, Conversation, Tool
from openhands.tools.terminal import TerminalTool


def main(task: str, model: str, url: str, key: str, workspace: str, store: str) -> None:
    terminal = Tool(name=TerminalTool.name, params={"terminal_type": "tmux"})
    agent = Agent(llm=LLM(model=model, base_url=url, api_key=key), tools=[terminal])
    conversation = Conversation(agent, workspace=workspace, persistence_dir=store, visualizer=None)
    try:
        conversation.send_message(task)
        conversation.run()
    finally:
        conversation.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
