"""What a run store keeps of the goals that have chosen its rows."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from distridge.data.chunk_file import read_document
from distridge.data.objects import Objects

FOLDER = "campaign/goals"
BOOK = f"{FOLDER}/book.json"


@dataclass
class Goal:
    """A goal of the `kind` "optimize", "reliability", "explore" or "calibrate", with its keywords as `settings`.

    Each entry of `trace` has the number of finished `runs`, and the answer then as a `value` with its `interval` or
    None. `text` words the latest. `result` is the `to_dict()` of the last answer, until the goal gets further runs.
    """

    kind: str
    settings: dict[str, Any]
    trace: list[dict[str, Any]] = field(default_factory=list)
    text: str = ""
    result: dict[str, Any] | None = None

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps([self.kind, self.settings], sort_keys=True).encode()).hexdigest()[:16]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        given = {name: value for name, value in self.settings.items() if value not in (None, [], {}) and name != "seed"}
        shown = ", ".join(f"{name}={value!r:.80}" for name, value in given.items())
        runs = self.trace[-1]["runs"] if self.trace else 0
        when = f"After {runs:,} run{'s' * (runs != 1)}" if runs else "So far"
        return f"Goal: {self.kind} ({shown})" + (f"\n  {when}: {self.text}" if self.text else "")


@dataclass
class Spending:
    """In this `epoch` the simulator was called `calls` times, for the `runs` that had then finished.

    While a goal is pursued, `most` is what a run may have cost that finished since.
    """

    epoch: str = ""
    calls: int = 0
    runs: int = 0
    most: int | None = None


@dataclass
class GoalBook:
    """The `goals` of a store, of which the last is the present one."""

    goals: list[Goal] = field(default_factory=list)
    spending: Spending = field(default_factory=Spending)

    @classmethod
    def read(cls, objects: Objects) -> Self:
        stored = read_document(objects, BOOK)
        return cls([Goal(**goal) for goal in stored["goals"]], Spending(**stored["spending"])) if stored else cls()

    def write(self, objects: Objects) -> None:
        book = {"goals": list(map(vars, self.goals)), "spending": vars(self.spending)}
        objects.put(BOOK, json.dumps(book).encode())

    @property
    def present(self) -> Goal | None:
        return self.goals[-1] if self.goals else None

    def take_up(self, goal: Goal) -> Goal:
        """Make it the present one, with the trace that it had."""
        goal = next((known for known in self.goals if known.key == goal.key), goal)
        if goal is not self.present:
            goal.result = None
        self.goals = [*(other for other in self.goals if other is not goal), goal]
        return goal


def forget_answers(objects: Objects) -> None:
    """For results that are replaced: the goals stay, without what they had found."""
    if goals := GoalBook.read(objects).goals:
        GoalBook([Goal(goal.kind, goal.settings) for goal in goals]).write(objects)
        objects.delete([key for key in objects.keys(FOLDER) if key != BOOK])


def read_notes(objects: Objects, goal: Goal | None) -> dict[str, Any]:
    return (goal and read_document(objects, f"{FOLDER}/{goal.key}.json")) or {}


def write_notes(objects: Objects, goal: Goal, notes: dict[str, Any]) -> None:
    objects.put(f"{FOLDER}/{goal.key}.json", json.dumps(notes).encode())
