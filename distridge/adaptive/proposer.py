"""What a goal offers the loop."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from distridge.adaptive.history import History
from distridge.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Proposal:
    """The next points x (n, m) in physical units, each with its reason, and with a score to keep, if any.

    `notes` replaces the goal's stored notes, as JSON, before the rows are added. None leaves them.
    """

    x: Array
    reasons: list[str]
    scores: Array | None = None
    notes: dict[str, Any] | None = None


class Progress(NamedTuple):
    """The answer so far, as a line of `text`, and as a `value` with its `interval` for the plot."""

    text: str
    value: float
    interval: tuple[float, float] | None = None


class Proposer(Protocol):
    """It may keep fits, to start the next ones warm. All else comes from the history, so that a campaign resumes.

    The store keeps its `kind`, its `seed` and its `settings`, the keywords that made it.
    """

    seed: int

    @property
    def kind(self) -> str: ...

    @property
    def settings(self) -> dict[str, Any]: ...

    def check(self, history: History) -> None:
        """Raises if the runs cannot serve. It is asked as soon as one is done, so a misnamed output costs little."""

    def propose(self, history: History, count: int, left: int) -> Proposal:
        """At most `count` points, of the `left` that the budget still allows. The first design comes from here too.

        None at all means "wait for the pending runs", and with none pending, that the goal is reached.
        """

    def progress(self, history: History) -> Progress | None:
        """Cheap: it fits nothing."""

    def result(self, history: History) -> Any:
        """The goal's answer. It has `to_dict()`, ready for JSON, and its `str` is a few lines for the terminal."""
