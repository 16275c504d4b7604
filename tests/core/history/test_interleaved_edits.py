"""The user and the agent edit at random, and then rewind, fork and apply, with crashes.

Every scenario runs the real services, sandbox and checkpoints. Two things are checked: nothing that
the user wrote is lost, and each path without a conflict holds exactly what the model in
tests/support/random_edits.py predicts. A failing test prints its scenario.
"""

import asyncio
import queue
import re
import shutil
import subprocess
from contextlib import AsyncExitStack, suppress
from random import Random

import pytest

from handrail import Agent, AsyncConversation, HandrailError
from handrail.testing import ScriptedModel
from handrail_core.conversations import ConversationStore
from handrail_runtime.protocol import supervisor_folder
from handrail_runtime.worker.rewinds import rewinder
from handrail_schemas import limits
from handrail_workspace.changesets.atomic.transaction import recover_all
from tests.support import random_edits
from tests.support.folders import write
from tests.support.random_edits import (
    clashes,
    differing,
    mismatches,
    not_ignored,
    read,
    users_tokens,
)
from tests.support.services import FINISH, sh
from tests.support.transaction_crashes import Crashed, crash_next_commit, leftovers
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

QUICK, ALL = 2, 50
SEEDS = [n if n < QUICK else pytest.param(n, marks=pytest.mark.slow) for n in range(ALL)]
LINES_AROUND, LINES_PER_CHANGE = 150, 50
"""Roughly how many lines of code a transaction runs. A crash after the last is tried too."""


class Scenario:
    def __init__(self, seed, log, workspace, home, monkeypatch):
        self.random = Random(seed)
        self.editor = random_edits.EditGenerator(self.random)
        self.workspace, self.home = workspace, home
        self.edits = []
        """The edits of the user's own folder, as (author, tree before, tree after)."""
        self.points = []
        """The points in history, as (name, number of earlier edits, the agent's files then)."""
        self.replies = queue.Queue()
        self.model = ScriptedModel([lambda _: self.replies.get()] * 200)
        self.exits = AsyncExitStack()
        self._conversations, self._monkeypatch = ConversationStore(log), monkeypatch

    async def begin(self, **options):
        write(self.workspace, self.editor.first_files())
        agent = Agent(self.model.name, base_url=self.model.url)
        await self.open(agent, self.workspace, confirm="never", **options)

    async def open(self, *arguments, **options):
        await self.exits.aclose()
        self.run = await self.exits.enter_async_context(AsyncConversation(*arguments, **options))

    def user_edits(self):
        before = read(self.workspace)
        print("user: ", command := self.editor.command("user", before))
        subprocess.run(["sh", "-c", command], cwd=self.workspace, check=True)
        self.edits.append(("user", before, read(self.workspace)))

    async def turn(self, steps):
        """The user edits while the model thinks, and after the agent has finished."""
        asked = len(self.model.requests)
        await self.run.send_message("Go on.")
        running = asyncio.create_task(self.run.run())
        await eventually(lambda: len(self.model.requests) > asked)
        await self._act(sh(f": {self.editor.token('begin')}"))
        for _ in range(steps):
            if self.random.random() < 0.4:
                self.user_edits()
            else:
                await self._act(self.editor.call(read(self.agents_folder)))
        self.replies.put(FINISH)
        assert (await running).status == "finished"
        for _ in range(self.random.randrange(3)):
            self.user_edits()

    async def _act(self, call):
        async def recorded():
            state = await self._conversations.load(self.run.id)
            return len(self.model.requests) > asked and not state.files.unsaved and state

        print("agent:", *call.arguments.values())
        before, asked = read(self.workspace), len(self.model.requests)
        self.replies.put(call)
        await eventually(lambda: len(self.model.requests) > asked)
        state = await eventually(recorded)
        copy, copies = state.files.copy_id, supervisor_folder(self.home) / "copies"
        self.agents_folder = next(copies.glob(f"*.{copy}/files")) if copy else self.workspace
        self.edits.append(("agent", before, read(self.workspace)))
        self.points.append((f"step:{state.steps}", len(self.edits), read(self.agents_folder)))

    def arm_crash(self):
        def choose_line(changes):
            line = int(fraction * (LINES_AROUND + LINES_PER_CHANGE * len(changes)))
            print("crash at line", line)
            return line

        fraction = self.random.random()
        crash_next_commit(self._monkeypatch, choose_line)

    def recover(self, before, expected):
        """Recover, perhaps after a write by the user. Return that path and the token written."""
        half_done, touched, tokens = read(self.workspace), set(), set()
        files = sorted(path for path, entry in half_done.items() if entry.kind == "file")
        changing = [path for path in files if before.get(path) != expected.get(path)]
        if changing and self.random.random() < 0.6:
            path, token = self.random.choice(changing), self.editor.token("user")
            print("user:  appends", token, "to", path)
            with open(self.workspace / path, "a") as file:
                file.write(f"{token}\n")
            touched, tokens = {path}, {token.encode()}
        print("recovery:", *recover_all(self.home))
        assert leftovers(self.workspace, self.home) == []
        return touched, tokens

    def assert_nothing_lost(self, tokens):
        rescued = users_tokens(read(self.home / "rescued"))
        assert tokens - users_tokens(read(self.workspace)) - rescued == set()

    async def rewind(self, point, since):
        """Return the `rewound` event, or None if the expected files are unknown after a crash."""
        before = read(self.workspace)
        expected, keep = random_edits.undone(self.edits[since:], before), []
        print("rewind to", point)
        while (preview := await self.run.preview_rewind(point, keep=keep)).clashes.count:
            assert all(
                random_edits.related(path, clashes(expected)) for path in preview.clashes.paths
            )
            with pytest.raises(HandrailError, match="nothing was changed"):
                await self.run.rewind(point, keep=keep)
            assert set(keep).isdisjoint(preview.clashes.paths)
            keep += preview.clashes.paths
            print("keep", keep)
        assert (preview.unattributed.paths, read(self.workspace)) == ([], before)
        unchecked = {path for path in before | expected if random_edits.related(path, keep)}
        if keep:  # A file also stays if it was moved from a path that is kept.
            unchecked |= {p for p in preview.kept.paths if p not in preview.restored.paths}

        touched, tokens = set(), set()
        if self.random.random() < 0.6:
            await self._crash_in_rewind(point, keep)
            touched, tokens = self.recover(before, expected)
            self._assert_all_or_nothing(before, expected, unchecked, touched)
            await self.open(id=self.run.id)
        try:
            done = await self.run.rewind(point, keep=keep)
        except HandrailError:
            if not touched:
                raise
            done = None
        self.assert_nothing_lost(users_tokens(before) - self._deleted(since) | tokens)
        if touched:
            return None
        after = read(self.workspace)
        assert mismatches(after, expected, unchecked) == {}
        assert all(after.get(path) == before.get(path) for path in keep)
        assert done.payload["files"] == preview.restored.paths[: len(done.payload["files"])]
        self.edits.append(("agent", before, after))
        return done

    def _deleted(self, since):
        """Return the user's tokens that this rewind may remove.

        An earlier rewind may have restored them. They are the tokens that the agent had deleted
        before the point, and those of which the user has deleted a copy.
        """
        earlier = set().union(*(users_tokens(tree) for _, tree, _ in self.edits[:since]))
        deleted = earlier - users_tokens(self.edits[since - 1][2])
        for author, *trees in self.edits[since:]:
            old, new = ({p: t[p] for p in differing(*trees) if p in t} for t in trees)
            if author == "user":
                deleted |= users_tokens(old) - users_tokens(new)
        return deleted

    async def _crash_in_rewind(self, point, keep):
        """Crash the runtime during a rewind, so that it never replies, and close the client."""

        async def until_the_crash(*arguments):
            with suppress(Crashed):
                await real(*arguments)
                return
            crashed.set()
            await asyncio.Future()

        def crash(*_):
            raise Crashed

        real, crashed = rewinder.ConversationRewinder.rewind, asyncio.Event()
        with self._monkeypatch.context() as patch:
            patch.setattr(rewinder.ConversationRewinder, "rewind", until_the_crash)
            if self.random.random() < 0.15:
                print("crash after the last checkpoint")
                patch.setattr(rewinder, "changes_blob", crash)
            else:
                self.arm_crash()
            client = asyncio.create_task(self.run.rewind(point, keep=keep))
            await eventually(lambda: crashed.is_set() or (client.done() and client.result()))
            client.cancel()
            await asyncio.wait([client])
            await self.exits.aclose()

    def _assert_all_or_nothing(self, before, expected, unchecked, touched):
        found = read(self.workspace)
        if mismatches(found, before, touched):
            assert mismatches(found, expected, unchecked | touched) == {}

    async def apply(self, base, unchecked=frozenset()):
        """Apply the agent's changes and check the result. Both sides started from `base`."""
        before, copy = read(self.workspace), read(self.agents_folder)
        expected = random_edits.merged(not_ignored(base), before, not_ignored(copy))
        deleted = {path for path in before if path not in expected}
        # The agent may overwrite a user's file, but a move to an ignored path must not lose it.
        hidden = users_tokens({p: before[p] for p in deleted}) & users_tokens(copy)
        tokens = users_tokens(before) - users_tokens(not_ignored(base)) | hidden
        in_doubt = unchecked | (deleted if copy != not_ignored(copy) else set())
        touched = set()
        if not clashes(expected) and self.random.random() < 0.8:
            self.arm_crash()
        print("apply")
        try:
            try:
                await self.run.apply_changes(self.workspace)
            except Crashed:
                touched, written = self.recover(before, expected)
                self._assert_all_or_nothing(before, expected, in_doubt, touched)
                tokens, before = tokens | written, read(self.workspace)
                await self.run.apply_changes(self.workspace)
        except HandrailError as error:
            print(refusal := str(error))
            named = re.search(r"conflict with your copy of (.*?) in /", refusal)[1].split(", ")
            assert all(
                random_edits.related(p, clashes(expected) | touched | in_doubt) for p in named
            )
            assert read(self.workspace) == before
            self.assert_nothing_lost(tokens)
            for top in {path.partition("/")[0] for path in named}:
                print("user:  sets aside the edits to", top)
                random_edits.put_back(self.workspace, top, base)
            if read(self.workspace) != before:
                await self.apply(base, unchecked)
            return
        self.assert_nothing_lost(tokens)
        assert mismatches(read(self.workspace), expected, in_doubt | touched) == {}
        if not touched:
            await self.run.apply_changes(self.workspace, delete_moved=True)
            assert mismatches(read(self.workspace), expected, unchecked) == {}


@pytest.fixture
async def scenario(request, seed, log, workspace, home, monkeypatch):
    # On a busy machine a command would take so long that the user might have written meanwhile.
    monkeypatch.setattr(limits, "QUICK_ACTION_SECONDS", 600)
    scenario = Scenario(f"{request.node.originalname} {seed}", log, workspace, home, monkeypatch)
    with scenario.model:
        async with scenario.exits:
            yield scenario
            scenario.replies.put(FINISH)


@pytest.mark.parametrize("seed", SEEDS)
async def test_rewinds_keep_the_users_random_edits(scenario):
    await scenario.begin()
    for steps in (12, 5):
        await scenario.turn(steps)
        earlier = scenario.points[: len(scenario.points) // 2 + 1]
        point, since, _ = scenario.random.choice(earlier)
        if not (done := await scenario.rewind(point, since)):
            return
    since = len(scenario.edits) - 1
    scenario.user_edits()
    await scenario.rewind(done.payload["rewind"], since)


@pytest.mark.parametrize("seed", SEEDS)
async def test_applying_an_uploaded_copy_keeps_the_users_random_edits(scenario):
    await scenario.begin(upload=True)
    base = read(scenario.workspace)
    await scenario.turn(7)
    await scenario.apply(base)


@pytest.mark.parametrize("seed", SEEDS)
async def test_applying_a_fork_keeps_the_users_random_edits(scenario, workspace, tmp_path):
    await scenario.begin()
    origin, clean = read(workspace), shutil.copytree(workspace, tmp_path / "clean")
    await scenario.turn(6)
    point, since, base = scenario.random.choice(scenario.points[-2:])
    print("fork at", point)
    await scenario.open(id=await scenario.run.fork(point))
    scenario.points.clear()
    await scenario.turn(4)
    assert scenario.points[0][2] == not_ignored(base)

    # A clean copy gets the parent's and the fork's changes to paths that the user left alone.
    by_user = [differing(old, new) for who, old, new in scenario.edits[:since] if who == "user"]
    expected = random_edits.merged(
        not_ignored(origin), origin, not_ignored(read(scenario.agents_folder))
    )
    unchecked = {
        path for path in origin | expected if random_edits.related(path, set().union(*by_user))
    }
    try:
        await scenario.run.apply_changes(clean, delete_moved=True)
        assert mismatches(read(clean), expected, unchecked) == {}
    except HandrailError:
        assert unchecked

    # A path that has its original content again lacks the inherited changes, so the apply may bring
    # them back.
    now, changed = read(workspace), differing(origin, base)
    lacking = {path for path in changed if _content(now, path) == _content(origin, path)}
    await scenario.apply(base, lacking)


def _content(tree, path):
    return path in tree and (tree[path].kind, tree[path].data)
