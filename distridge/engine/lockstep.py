"""Jobs on several outputs that share their passes.

Each job is ordinary code that calls `reduce`. They take turns, each on a thread of its own. Once every job is waiting
for a pass or has ended, one pass serves them all.
"""

import queue
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from distridge.engine.tree import Passes
from distridge.engine.tuning import tuned_numerics
from distridge.reductions.outputs import Columns
from distridge.reductions.rows import Reduction, Summary

Result = TypeVar("Result")


class _Abandoned(BaseException):
    """Unwinds a waiting job when another has failed."""


@dataclass(eq=False)
class OutputPasses:
    """A `Reduce` over one output's rows. Outside `in_lockstep`, each call is a pass of its own."""

    passes: Passes
    output: Columns
    _turn: "_Turn | None" = field(default=None, repr=False)

    def __call__(self, reduction: Reduction[Summary], /) -> Summary:
        return self._turn.wait_for(reduction) if self._turn else self.passes.of_output(self.output, reduction)


class _Turn:
    """One job's thread, which runs only between `resume` and its next request."""

    def __init__(self, job: Callable[[], Any]) -> None:
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._requests: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._run, args=(job,), daemon=True).start()

    def _run(self, job: Callable[[], Any]) -> None:
        try:
            self._answer()
            with tuned_numerics():
                result = job()
            self._requests.put(("result", result))
        except BaseException as error:
            self._requests.put(("error", error))

    def _answer(self) -> Any:
        if (answer := self._answers.get()) is _Abandoned:
            raise _Abandoned
        return answer

    def wait_for(self, reduction: Reduction[Summary]) -> Summary:
        self._requests.put(("reduction", reduction))
        return self._answer()

    def resume(self, answer: Any) -> tuple[str, Any]:
        self._answers.put(answer)
        return self._requests.get()

    def abandon(self) -> None:
        self._answers.put(_Abandoned)


def in_lockstep(jobs: Mapping[OutputPasses, Callable[[], Result]]) -> list[Result]:
    """The result of each job, which reads through its key. All keys share one `Passes`."""
    if len(jobs) == 1:
        return [job() for job in jobs.values()]
    turns, results = {reader: _Turn(job) for reader, job in jobs.items()}, dict[OutputPasses, Any]()
    answers: dict[OutputPasses, Any] = dict.fromkeys(jobs)
    try:
        for reader, turn in turns.items():
            reader._turn = turn
        while answers:
            waiting = dict[OutputPasses, Any]()
            for reader, answer in answers.items():
                kind, value = turns[reader].resume(answer)
                if kind == "error":
                    raise value
                (results if kind == "result" else waiting)[reader] = value
            summaries = reader.passes({r.output: reduction for r, reduction in waiting.items()}) if waiting else {}
            answers = {reader: summaries[reader.output] for reader in waiting}
    finally:
        for reader, turn in turns.items():
            reader._turn = None
            turn.abandon()
    return [results[reader] for reader in jobs]
