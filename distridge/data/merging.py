"""Results whose outputs may differ from run to run, as rows of one layout. What does not fit it is kept apart."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from distridge.data.journal import Record
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import Output, OutputSpace
from distridge.numerics.space import default_names

LISTED_NAMES = 12


@dataclass(frozen=True)
class Ballot:
    """Some rows that have one layout, and how many of them have values of each output."""

    layout: OutputSpace
    rows: int
    counts: Array


def ballots(records: Iterable[Record]) -> list[Ballot]:
    """One for each layout, the oldest first. A misfit is only part of a run, so it has no say in the names."""
    cast = []
    for layout, group in by_layout(sorted(records, key=lambda record: record.time)).items():
        # A row that was saved twice counts once.
        once = np.unique(np.concatenate([record.rows for record in group]), return_index=True)[1]
        is_run = np.repeat([not record.reason for record in group], [len(record.rows) for record in group])
        present = np.concatenate([layout.present(record.values) for record in group])
        cast.append(Ballot(layout, int(is_run[once].sum()), present[once].sum(axis=0)))
    return cast


def by_layout(records: Iterable[Record]) -> dict[OutputSpace, list[Record]]:
    groups: dict[OutputSpace, list[Record]] = {}
    for record in records:
        groups.setdefault(record.layout, []).append(record)
    return groups


def elected(cast: Sequence[Ballot], described: Mapping[str, Output], names: tuple[str, ...] = ()) -> OutputSpace:
    """The layout by majority, as one run may be nonsense. It begins with `names`, if those are settled.

    It has the outputs that any run gives beside the usual ones. Each takes the shape that the user described if a run
    has that, and otherwise the commonest. Of equals, the earlier wins.
    """
    votes: Counter[tuple[str, ...]] = Counter()
    for ballot in cast:
        votes[ballot.layout.names] += ballot.rows
    names = names or votes.most_common(1)[0][0]
    forms: dict[str, Counter[Output]] = {name: Counter() for name in names}
    for ballot in cast:
        if _are_related(ballot.layout.names, names):
            for output, count in zip(ballot.layout.values(), ballot.counts.tolist(), strict=True):
                seen = forms.setdefault(output.name, Counter())
                seen[next(filter(output.description.agrees_with, seen), output.description)] += count

    def chosen(name: str) -> Output:
        wanted, seen = described.get(name, Output()), forms[name]
        if not seen.total() and wanted.shape is not None:
            return Output(shape=wanted.shape)
        return max(seen, key=lambda form: (seen[form] > 0, wanted.fits(form.shape or ()), seen[form]))

    return OutputSpace.of({name: chosen(name) for name in forms})


def merged(records: Iterable[Record], layout: OutputSpace, older: Record | None = None) -> Record | None:
    """What fits the layout, with each row once and in order. `older` has what the rows hold already, which stays.

    Of a row that ran twice the result with a gradient counts, or else the first. The others fill in what it lacks.
    """
    parts = [
        part for record in sorted(records, key=lambda r: (r.rows[0], r.time)) if (part := _fitting(record, layout))
    ]
    if not parts:
        return None
    parts = [older, *parts] if older else parts
    inputs = next((part.grad.shape[2] for part in parts if part.grad is not None), 0)
    rows, seconds, values = (
        np.concatenate([getattr(p, name) for p in parts]) for name in ("rows", "seconds", "values")
    )
    grads = [np.broadcast_to(np.nan, (*p.values.shape, inputs)) if p.grad is None else p.grad for p in parts]
    grad = np.concatenate(grads) if inputs else None
    joined = Record("result", rows, seconds, layout.names, values, grad, details=layout.details)
    if (np.diff(rows) > 0).all():
        return joined
    is_newer = np.arange(len(rows)) >= (len(older.rows) if older else 0)
    times = np.repeat([part.time for part in parts], [len(part.rows) for part in parts])
    ranked = np.lexsort((times, ~has_gradient(joined), is_newer, rows))
    _, firsts, places = np.unique(rows[ranked], return_index=True, return_inverse=True)
    result, turns = joined[ranked[firsts]], np.arange(len(rows)) - firsts[places]
    for turn in range(1, turns.max() + 1):
        _fill(result, places[turns == turn], joined[ranked[turns == turn]])
    return result


def misfits(records: Iterable[Record], layout: OutputSpace) -> Iterator[Record]:
    """The values that have no place in the layout, each with the reason. A new output is given a place instead."""
    for own, group in by_layout(records).items():
        if not _are_related(own.names, layout.names):
            reason = f"The simulator returned the outputs {_listed(own)}, and {_listed(layout)} on other rows."
            yield from (replace(record, reason=reason) for record in group)
            continue
        for name in (own.keys() & layout.keys()) - set(_common(own, layout)):
            alone, columns = OutputSpace.of({name: own[name].description}), own[name].columns
            for record in group:
                values, grad = record.values[:, columns], None if record.grad is None else record.grad[:, columns]
                if (given := np.isfinite(values).any(axis=1)).any():
                    part = replace(record, outputs=alone.names, details=alone.details, values=values, grad=grad)
                    yield replace(part, reason=_difference(name, own, layout))[given]


def all_fit(records: Iterable[Record], layout: OutputSpace) -> bool:
    return all(_common(own, layout) == own.names for own in by_layout(records))


def has_gradient(record: Record) -> Array:
    return np.zeros(len(record.rows), bool) if record.grad is None else any_finite(record.grad)


def any_finite(block: Array) -> Array:
    return np.asarray(np.isfinite(block).any(axis=tuple(range(1, block.ndim))))


def _are_related(names: tuple[str, ...], others: tuple[str, ...]) -> bool:
    """Arrays of two lengths share the names f1, f2, … by accident."""
    if names == others:
        return True
    are_numbered = all(each == default_names("f", len(each)) for each in (names, others))
    return not are_numbered and not set(names).isdisjoint(others)


@lru_cache(maxsize=8)
def _common(own: OutputSpace, layout: OutputSpace) -> tuple[str, ...]:
    """The outputs of `own` that have a place in the layout."""
    names = own.names if _are_related(own.names, layout.names) else ()
    return tuple(
        name for name in names if name in layout and own[name].description.agrees_with(layout[name].description)
    )


def _fitting(record: Record, layout: OutputSpace) -> Record | None:
    """The rows that have values for the layout, in its columns."""
    common = _common(own := record.layout, layout)
    if common == own.names == layout.names:
        return record
    values = np.full((len(record.rows), layout.width), np.nan)
    grad = None if record.grad is None else np.full((*values.shape, record.grad.shape[2]), np.nan)
    for name in common:
        values[:, layout[name].columns] = record.values[:, own[name].columns]
        if grad is not None:
            grad[:, layout[name].columns] = record.grad[:, own[name].columns]
    given = any_finite(values)
    return replace(record, values=values, grad=grad)[given] if given.any() else None


def _fill(result: Record, places: Array, other: Record) -> None:
    """A curve comes whole from one run, and its gradient with it."""
    layout = result.layout
    taken = layout.by_column(~layout.present(result.values[places]))
    result.values[places] = np.where(taken, other.values, result.values[places])
    result.seconds[places] = np.where(np.isnan(result.seconds[places]), other.seconds, result.seconds[places])
    if result.grad is not None:
        lacks = np.isnan(result.grad[places]) | (taken[:, :, None] & np.isfinite(other.grad))
        result.grad[places] = np.where(lacks, other.grad, result.grad[places])


def _difference(name: str, own: OutputSpace, layout: OutputSpace) -> str:
    given, usual = (Output(shape=each[name].shape) for each in (own, layout))
    if given.shape == usual.shape:
        return f"{name} has other coordinates than in the other runs."
    return f"{name} has {given.extent}, and {usual.extent} in the other runs."


def _listed(layout: OutputSpace) -> str:
    return str(list(layout)) if len(layout) <= LISTED_NAMES else f"{layout.names[0]} … {layout.names[-1]}"
