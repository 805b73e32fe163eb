"""What a question about sensitivities asks: among which inputs or groups to share the variance, and by which rule."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np

from distridge.analysis.indices import Decomposition, Function, decompose
from distridge.analysis.moments import undeclared_inputs
from distridge.analysis.sampler import ActiveSampler
from distridge.analysis.surrogate import Surrogate
from distridge.errors import DistridgeError, check_choice
from distridge.numerics.arrays import Array
from distridge.numerics.law import Law
from distridge.numerics.names import listed
from distridge.validation.coverage import rank_correlation

METHODS = ("auto", "sobol", "shapley")
# Second-order indices are given for the pairs among this many players: those that interact most.
MAX_PAIRED = 16
# Of more inputs than this, only those that clearly move together keep the correlations of their runs.
MAX_ALL_JOINED = 50


@dataclass(frozen=True, eq=False)
class Players:
    """The `names` of the inputs or groups, and the `columns` of each. `method` is "sobol" or "shapley".

    `from_runs` says that the runs stand in for some of the `law`.
    """

    names: tuple[str, ...]
    columns: tuple[Array, ...]
    law: Law
    method: str
    second_order: bool
    from_runs: bool
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls,
        model: Surrogate,
        *,
        groups: Any = None,
        method: str = "auto",
        second_order: bool = False,
        over: str = "inputs",
        extrapolate: bool = False,
    ) -> Self:
        """The arguments are those of `RidgeModel.sensitivities`. Only the model's inputs and runs are used."""
        check_choice("method", method, METHODS)
        members = _members(model.inputs.names, groups)
        if not model.is_over_runs(over) and not extrapolate:
            model.require_cover("the sensitivities", model.gaps, "over='runs'")
        observed = undeclared_inputs(model) | (over == "runs")
        copula = _copula_of_runs(model) if over == "runs" else None
        law, notes = Law.of(model.inputs, model.extent, observed, copula), list(model.cautions)
        dependent = [name for name, columns in members.items() if law.joins([columns])]
        if dependent and (method == "sobol" or second_order):
            raise DistridgeError(
                f"{'second_order=True' if second_order else 'method=' + repr(method)} needs independent inputs, and "
                f"{listed(dependent, 6)} depend on others. Put the inputs that depend on each other in one of "
                "groups=, or leave the argument out to get Shapley effects."
            )
        if copula:
            notes.append("The inputs are not independent in the runs, so they keep the rank correlations of those.")
        elif observed.any():
            which = "The" if over == "runs" else "Undeclared"
            unless = " unless declared otherwise" * bool(law.blocks and over == "runs")
            notes.append(f"{which} inputs are taken as independent{unless}, each with the values of its runs.")
        if dependent:
            notes.append(
                f"{listed(dependent, 6)} depend on other inputs, so read the Shapley effects, which sum to 1. First "
                "order includes what an input tells of the others, and total is only what it adds to them."
            )
        method = "shapley" if dependent or method == "shapley" else "sobol"
        from_runs = bool(observed.any())
        return cls(tuple(members), tuple(members.values()), law, method, second_order, from_runs, tuple(notes))

    @cached_property
    def varies(self) -> Array:
        deviation = self.law.marginals.moments[1]
        return np.array([deviation[columns].any() for columns in self.columns])

    def decompose(
        self, function: Function, span: Array, samples: int, seed: int, chosen: Array | None = None
    ) -> Decomposition:
        """The variance of `function`, from (normalised inputs @ span) to (N, k), among all players or the `chosen`."""
        numbers = np.flatnonzero(self.varies if chosen is None else self.varies & chosen)
        players = [self.columns[number] for number in numbers]
        sampler = ActiveSampler.of(self.law, span, np.concatenate([np.empty(0, int), *players]))
        paired = np.arange(len(players) if self.second_order else 0)
        if len(paired) > MAX_PAIRED:
            pilot = decompose(function, sampler, players, min(samples, 2**10), seed)
            interaction = (pilot.overall("total").value - pilot.overall("first_order").value)[:, 0]
            paired = np.sort(np.argsort(-interaction, kind="stable")[:MAX_PAIRED])
        pairs = list(combinations(paired.tolist(), 2))
        found = decompose(function, sampler, players, samples, seed, shapley=self.method == "shapley", pairs=pairs)
        return found.among(numbers, len(self.names))


def _members(names: tuple[str, ...], groups: Any) -> dict[str, Array]:
    """The groups in the order given, then each other input."""
    alone = {name: column for column, name in enumerate(names)}
    if not isinstance(groups, Mapping | None):
        raise DistridgeError(f"groups must map names to inputs, such as {{'size': ['a', 'b']}}, got {groups!r}.")
    members = {}
    for group, given in (groups or {}).items():
        inputs = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
        if not inputs:
            raise DistridgeError(f"The group {group!r} is empty. Give it an input, or leave it out.")
        for name in inputs:
            if name not in names:
                raise DistridgeError(
                    f"The group {group!r} names {name!r}, but the inputs are {listed(list(names), 20)}."
                )
            if name not in alone or inputs.count(name) > 1:
                raise DistridgeError(f"groups has {name!r} more than once. Put each input in one group at most.")
        members[str(group)] = np.array([alone.pop(name) for name in inputs])
    if clash := [group for group in members if group in alone]:
        raise DistridgeError(f"The group {clash[0]!r} has the name of an input outside it. Give it another name.")
    return members | {name: np.array([column]) for name, column in alone.items()}


def _copula_of_runs(model: Surrogate) -> tuple[list[int], Array] | None:
    """None unless the runs move together in a way that was not declared."""
    points, inputs = model.extent.points, model.inputs
    if not (joined := {column for gap in model.gaps if gap.kind == "joint" for column in gap.columns}):
        return None
    joined = set(range(len(inputs))) if len(inputs) <= MAX_ALL_JOINED else joined | set(inputs.copula[0])
    columns = [c for c in sorted(joined.difference(*inputs.shares)) if np.ptp(points[:, c]) > 0]
    if len(columns) < 2:
        return None
    correlation = rank_correlation(points[:, columns])
    return columns, (correlation + 1e-8 * np.eye(len(columns))) / (1 + 1e-8)
