"""GAIA: questions with one short answer, some with a file. Scored by its leaderboard's rules."""

import re
import shutil
import string
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from handrail._eval.adapter import Attempt, Benchmark, Score, Task
from handrail._eval.benchmarks.task_files import bundled_text, confine, rows
from handrail_schemas.errors import InvalidInputError

WITHHELD = "?"
"""The placeholder that the test split has in place of each answer."""
_MARK = re.compile(r"[*_]*final answer[*_]*\s*:(?:\*\*|__)?", re.IGNORECASE)


class GaiaBenchmark(Benchmark):
    """Reads GAIA's questions from its metadata.jsonl, and scores the agent's final answers."""

    def tasks(self) -> Iterator[Task]:
        if self.source is None:
            raise InvalidInputError(
                "Name GAIA's metadata.jsonl, or its folder: handrail eval run gaia PATH"
            )
        path = self.source / "metadata.jsonl" if self.source.is_dir() else self.source
        for row in rows(path):
            if "/" in (name := row.text("file_name", "")):
                raise InvalidInputError(
                    f"The file_name of {row.where} must be that of a file beside it."
                )
            attached = f"\n\n{bundled_text('gaia-file.txt', name=name)}" if name else ""
            prompt = bundled_text("gaia.txt", question=row.text("Question") + attached)
            data = row.text("Final answer"), _attachment(path, name) if name else None
            yield Task(row.text("task_id"), prompt, data)

    def set_up(self, task: Task, folder: Path) -> None:
        if attachment := task.data[1]:
            shutil.copyfile(attachment, folder / attachment.name)

    def depends_on(self, task: Task) -> tuple[object, object]:
        truth, attachment = task.data
        return attachment, truth

    async def score(self, task: Task, attempt: Attempt) -> Score:
        answer, truth = final_answer(attempt.answer), task.data[0]
        passed = None if truth == WITHHELD else bool(answer) and matches(answer, truth)
        return Score(passed, f"It answered: {answer}", prediction=answer)

    def hand_in(self, task: str, prediction: str, model: str) -> Mapping[str, Any]:
        return {"task_id": task, "model_answer": prediction}


def _attachment(answers: Path, name: str) -> Path:
    """Find the file that is attached to a question.

    In Hugging Face's cache, the answers and the attachment are both links to files that share a
    folder and have other names.
    """
    folders = answers.parent, answers.resolve().parent
    path = next((each / name for each in folders if (each / name).exists()), answers.parent / name)
    confine(path, *folders)
    if name == "metadata.jsonl" or (path.exists() and path.samefile(answers)):
        raise InvalidInputError(f"{name} has the answers, so it cannot be attached.")
    return path


def final_answer(message: str) -> str:
    """Return the line after the last "final answer:", or the whole message if there is none."""
    *before, last = _MARK.split(message)
    return last.strip().partition("\n")[0].strip("* \t\r") if before else last.strip()


def matches(answer: str, truth: str) -> bool:
    """The true answer decides whether both are read as numbers, as lists or as words."""
    if _number(truth) is not None:
        return _same_item(answer, truth)
    if len(items := re.split("[,;]", truth)) > 1:
        given = re.split("[,;]", answer)
        return len(given) == len(items) and all(map(_same_item, given, items))
    bare = str.maketrans("", "", string.punctuation)
    return _squeezed(answer).translate(bare) == _squeezed(truth).translate(bare)


def _same_item(answer: str, truth: str) -> bool:
    if (number := _number(truth)) is not None:
        return _number(re.sub("[$%,]", "", answer)) == number
    return _squeezed(answer) == _squeezed(truth)


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _squeezed(text: str) -> str:
    return "".join(text.split()).lower()
