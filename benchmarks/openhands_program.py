"""One task on the OpenHands SDK, which has no command of its own. Runs in the SDK's environment.

There is no visualizer, analyzer, sandbox or streaming: each would only add to its time.
"""

import sys

from openhands.sdk import LLM, Agent, Conversation, LLMSummarizingCondenser, Tool
from openhands.tools.terminal import TerminalTool


def main(task: str, model: str, url: str, key: str, workspace: str, store: str) -> None:
    terminal = Tool(name=TerminalTool.name, params={"terminal_type": "tmux"})
    llm = LLM(model=model, base_url=url, api_key=key)
    writer = llm.model_copy(update={"usage_id": "condenser"})
    condenser = LLMSummarizingCondenser(llm=writer, max_size=80, keep_first=4)  # as in its preset
    conversation = Conversation(
        Agent(llm=llm, tools=[terminal], condenser=condenser),
        workspace=workspace,
        persistence_dir=store,
        visualizer=None,
        max_iteration_per_run=10_000,
    )
    try:
        conversation.send_message(task)
        conversation.run()
    finally:
        conversation.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
