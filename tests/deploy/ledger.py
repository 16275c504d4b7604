"""A scripted model that works in rounds. Its commands report to the test and then wait for it.

The reports go through a pipe, so they outlive any container, disk or checkpoint.
"""

import os
from collections import Counter
from contextlib import suppress

from handrail_schemas.formats.json_values import new_id
from tests.support.services import FINISH, sh
from tests.support.waiting import eventually

PIPE = "/opt/ledger/pipe"


class RoundLedger:
    """Counts the commands' reports. Setting `finishing` makes the conversations finish."""

    def __init__(self, folder):
        self.folder, self.round, self.finishing, self._text = folder, 0, False, ""
        folder.mkdir()
        os.mkfifo(folder / "pipe")
        folder.chmod(0o755), (folder / "pipe").chmod(0o666)
        self._pipe = os.open(folder / "pipe", os.O_RDWR | os.O_NONBLOCK)

    def close(self):
        os.close(self._pipe)

    @property
    def lines(self):
        with suppress(BlockingIOError):
            self._text += os.read(self._pipe, 1 << 16).decode()
        return Counter(self._text.splitlines())

    def step(self, request):
        """Return a conversation's next command.

        The conversation's task must be one word that identifies it, and its workspace must have a
        file named `seed`.
        """
        task = next(each["content"] for each in request["messages"] if each["role"] == "user")
        name = f"{task}-{self.round}-{new_id()}"
        command = (
            f"echo {name} >> {name}.txt; echo begin {name} > {PIPE}; "
            f"until [ -e /opt/ledger/{self.round} ]; do sleep .2; done; "
            f"echo end {name} > {PIPE}; echo $(cat seed) {name}"
        )
        return FINISH if self.finishing else sh(command, timeout=900)

    async def all_waiting(self, tasks):
        """Wait until every task has begun a command in this round."""
        for task in tasks:
            begun = f"begin {task}-{self.round}-"
            await eventually(lambda: any(line.startswith(begun) for line in self.lines))  # noqa: B023

    def next_round(self):
        """Let the waiting commands end."""
        self.round += 1
        (self.folder / str(self.round - 1)).touch()
