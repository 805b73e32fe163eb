"""`propose` and `conclude`: a goal's next points and its answer, from the runs so far."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from distridge.adaptive.by_hand.points import Points
from distridge.adaptive.goals import proposer_for
from distridge.adaptive.history import History
from distridge.adaptive.planning import (
    Planner,
    agreed_inputs,
    asked,
    goal_of,
    goal_store,
    new_inputs,
    progress_of,
    proposal_of,
    result_of,
)
from distridge.adaptive.proposer import Proposer
from distridge.adaptive.reading import blank_history, history_of_samples, read_history
from distridge.data.goal_store import GoalBook
from distridge.data.location import ATTRIBUTE, Location
from distridge.data.objects import Objects
from distridge.data.reasons import Reasons
from distridge.data.samples import Samples
from distridge.data.sources import as_samples, open_zarr
from distridge.errors import DistridgeError, check_count
from distridge.tables.read import read_table

# Without a budget, a goal plans for at least this many more runs.
USUAL_RUNS_LEFT = 100


def propose(
    path: Any,
    n: int = 1,
    *,
    inputs: Any = None,
    budget: int | None = None,
    plan: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    **goal: Any,
) -> Points:
    """The next points of a goal, to run by hand. `record` takes their results, and `conclude` gives the answer.

    Args:
        path: the runs so far: a store, which need not exist yet, `Samples`, or a table's file. In a table, the
            columns that are not `inputs` are outputs. Outside a store of distridge, a row with no value has failed.
        n: the most points to give.
        inputs: the distributions by name, where the runs do not record them.
        budget: the most rows that the study may have. A goal times its last steps by it.
        plan: also add the points to the store as pending rows, so that the next call gives other ones.
        storage_options: for fsspec. They are never saved or printed.
        goal: `minimize` or `maximize` with `constraints`, as for `optimize`; `event`, as for `reliability`;
            `tolerance` and `output`, as for `explore`; or `observed`, `noise` and `output`, as for `calibrate`.
            Each takes a `seed`. The default is the store's last goal.

    Example:
        >>> inputs = {"a": dr.Uniform(0, 1), "b": dr.Uniform(0, 1)}
        >>> points = dr.propose("study.zarr", 4, inputs=inputs, minimize="f", plan=True)
        >>> points.x.shape, points.rows.tolist(), dr.status("study.zarr").pending
        ((4, 2), [0, 1, 2, 3], 4)
    """
    n, budget = check_count("n", n), None if budget is None else check_count("budget", budget)
    source = _source(path, inputs, storage_options)
    proposer = _proposer(source, goal, "propose")

    def limits(history: History) -> tuple[int, int]:
        left = max(n, USUAL_RUNS_LEFT, len(history)) if budget is None else max(0, budget - len(history))
        return min(n, left), left

    if not plan:
        history = _history(source, inputs, proposer)
        progress_of(proposer, history, check=True)
        proposal = asked(proposer, proposal_of, proposer, history, *limits(history))
        progress, reasons = progress_of(proposer, history), Reasons.of(proposal.reasons, proposal.scores)
        facts = history.inputs, goal_of(proposer), proposal.notes, len(history)
        return Points(proposal.x, None, progress.text if progress else "", reasons, *facts)
    if not isinstance(source, Location):
        raise DistridgeError("plan=True adds rows to a store. Write these runs to one with to_zarr, and give its path.")
    with goal_store(source, inputs, proposer.seed) as store:
        planner = Planner(store, proposer)
        planner.take_stock()
        first = len(planner.history)
        rows = planner.plan(planner.question(*limits(planner.history))())
        planner.take_stock()
        planner.save()
    history, text = planner.history, planner.goal.text
    reasons = Reasons(history.reasons[rows], history.scores[rows])
    return Points(history.x[rows], rows, text, reasons, history.inputs, planner.goal, None, first)


def conclude(path: Any, *, inputs: Any = None, storage_options: Mapping[str, Any] | None = None, **goal: Any) -> Any:
    """A goal's answer from the runs so far, as `optimize`, `reliability`, `explore` or `calibrate` gives it.

    It needs no simulator and only reads, so a campaign may be running. `path`, `inputs`, `storage_options` and the
    `goal` are as for `propose`.

    Example:
        >>> runs = dr.Samples([[0.1], [0.5], [0.9]], [3.0, 1.0, 2.0], inputs={"a": dr.Uniform(0, 1)})
        >>> dr.conclude(runs, minimize="f").fun
        1.0
    """
    source = _source(path, inputs, storage_options)
    proposer = _proposer(source, goal, "conclude")
    history = _history(source, inputs, proposer)
    if not history.done.any():
        raise DistridgeError(f"No run in {source} has a result yet. Give some to record, or check the path.")
    return result_of(proposer, history)


def is_table(path: Any) -> bool:
    return isinstance(path, str | os.PathLike) and os.path.isfile(path) and not str(path).endswith(".zip")


def _source(path: Any, inputs: Any, storage_options: Mapping[str, Any] | None) -> Location | Samples:
    """The place of a store of ours, even if it is still to be made, or else the runs."""
    if is_table(path):
        if inputs is None:
            raise DistridgeError(f"{path} is a table, so inputs= must map its columns of inputs to distributions.")
        return read_table(path, inputs, "*")
    if not isinstance(path, str | os.PathLike):
        return as_samples(path)
    location = Location.of(path, storage_options)
    return location if location.is_vacant() or ATTRIBUTE in location.open_group().attrs else open_zarr(location)


def _proposer(source: Location | Samples, keywords: Mapping[str, Any], where: str) -> Proposer:
    if keywords.keys() <= {"seed"} and isinstance(source, Location) and not source.is_vacant():
        last = GoalBook.read(Objects.of(source.open_group(), source)).present
        keywords = {"kind": last.kind, **last.settings, **keywords} if last else keywords
    return proposer_for(keywords, where)


def _history(source: Location | Samples, inputs: Any, proposer: Proposer) -> History:
    if isinstance(source, Samples):
        if source.f is None:
            raise DistridgeError("A goal needs the runs' values, and these have gradients alone. Give f to Samples.")
        if inputs is not None and not source.has_input_names:
            source = Samples(**source.arrays, inputs=inputs, outputs=source.layout, reasons=source.reasons)
        return history_of_samples(source, agreed_inputs(inputs, source.inputs, "the runs"))
    if source.is_vacant():
        return blank_history(new_inputs(inputs, source))
    history = read_history(source, goal_of(proposer))
    return replace(history, inputs=agreed_inputs(inputs, history.inputs, source))
