"""The answer of an optimisation: a run that was really made."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from distridge.adaptive.optimization.beliefs import Beliefs
from distridge.adaptive.optimization.standings import Standings
from distridge.analysis.optimum import LEVEL, SHOWN_INPUTS
from distridge.analysis.surrogate import quantity
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array

# A noisy run must be feasible with this probability, if any run is.
CONFIDENCE = 0.9


class Limit(NamedTuple):
    """A constraint at the best run: its output's `value`, and the `probability` that it holds but for noise."""

    value: float
    probability: float


@dataclass(frozen=True, eq=False, repr=False)
class BestRun:
    """The best feasible run of a campaign, as `optimize` gives it.

    Attributes:
        x: (m,), its inputs in physical units. `inputs` has them by name, with labels and ints.
        fun: what the simulator gave there for `output`, in `unit`.
        goal: "minimum" or "maximum".
        row: its row in the store, of `runs` that have ended.
        constraints: for each, its output's `value`, and the `probability` that it holds. That is 1 without noise.
        expected: with noise, the output that is expected at x, which is what made this run the best. Else `fun`.
        interval: with noise, the 95% interval of that. Else None.
        history: (N,), the best feasible value up to each row, and NaN before there was one.
        notes: what to doubt.

    Example:
        >>> inputs = {"a": dr.Uniform(-1, 1)}
        >>> goal = {"inputs": inputs, "minimize": "f", "budget": 10, "scheduler": "synchronous"}
        >>> best = dr.optimize("best.zarr", lambda a: (a - 0.3) ** 2, **goal)
        >>> round(best.inputs["a"], 1), best.to_dict()["runs"]
        (0.3, 10)
    """

    goal: str
    output: str
    unit: str | None
    x: Array
    fun: float
    inputs: Mapping[str, Any]
    row: int
    runs: int
    constraints: Mapping[str, Limit]
    expected: float
    interval: tuple[float, float] | None
    history: Array
    notes: tuple[str, ...]

    @classmethod
    def _of(cls, standings: Standings, noisy: Beliefs | None) -> Self:
        """With noise, the lowest value is only the luckiest, and the `noisy` beliefs choose."""
        if not standings.is_feasible.any():
            raise _none_feasible(standings)
        history, side = standings.history, standings.side
        row = int(noisy.ranking(True, CONFIDENCE)[0] if noisy else standings.order[0])
        chances = noisy.chances(np.array([row]))[:, 0] if noisy else np.ones(len(standings.constraints))
        limits = {
            str(each): Limit(float(history.values(each.output)[row]), float(chance))
            for each, chance in zip(standings.constraints, chances, strict=True)
        }
        fun = expected = side * float(standings.costs[row])
        interval, notes = None, list(_doubts(standings, row, limits))
        if noisy:
            mean, deviation = noisy.objective.moments(history.z[[row]])
            reach = special.ndtri((1 + LEVEL) / 2) * np.array([-1, 0, 1])
            low, expected, high = sorted((side * noisy.objective.physical(mean + reach * deviation)).tolist())
            interval = low, high
            notes.append("The simulator is noisy, so this is the run that is best on average, not the luckiest.")
        return cls(
            goal="minimum" if side > 0 else "maximum",
            output=standings.output,
            unit=history.layout[standings.output].unit,
            x=history.x[row].copy(),
            fun=fun,
            inputs=history.inputs.decode(history.x[row]),
            row=row,
            runs=int(np.count_nonzero(~history.pending)),
            constraints=limits,
            expected=expected,
            interval=interval,
            history=side * np.fmin.accumulate(np.where(standings.is_feasible, standings.costs, np.nan)),
            notes=tuple(notes),
        )

    def to_dict(self) -> dict[str, Any]:
        """All but `history`, ready for JSON."""
        plain = {name: value for name, value in vars(self).items() if name != "history"}
        limits = {rule: limit._asdict() for rule, limit in self.constraints.items()}
        return plain | {"x": self.x.tolist(), "inputs": dict(self.inputs), "constraints": limits}

    def __repr__(self) -> str:
        value = quantity(f"{self.fun:.6g}", self.unit)
        lines = [f"{self.goal.capitalize()} of {self.output}: {value}, in row {self.row} of {self.runs:,} runs"]
        if self.interval:
            lines.append(
                "  Expected there: {:.6g}, 95% interval {:.6g} to {:.6g}".format(self.expected, *self.interval)
            )
        for rule, limit in self.constraints.items():
            chance = f", which holds with a probability of {limit.probability:.2f}" if self.interval else ""
            lines.append(f"  With {rule}: {limit.value:.6g}{chance}")
        shown = list(self.inputs.items())[:SHOWN_INPUTS]
        width = max(len(name) for name, _ in shown)
        lines += [f"  {name:<{width}}  {value:{'.6g' if isinstance(value, float) else ''}}" for name, value in shown]
        if hidden := len(self.inputs) - len(shown):
            lines.append(f"  and {hidden:,} more inputs")
        return "\n".join([*lines, *self.notes])


def _doubts(standings: Standings, row: int, limits: Mapping[str, Limit]) -> list[str]:
    history, box = standings.history, standings.region.box
    notes = [
        f"No run surely meets {rule}: this one does with a probability of {limit.probability:.2f}."
        for rule, limit in limits.items()
        if limit.probability < CONFIDENCE
    ]
    inputs = history.inputs
    is_own = ~box.bounded & inputs.continuous & (box.ends != [inputs.low, inputs.high])
    if (stopped := ((history.x[row] == box.ends) & is_own).any(axis=0)).any():
        names = ", ".join(np.array(inputs.names)[stopped][:10])
        notes.append(f"It lies where the search ended for {names}, which has no end of its own. Widen it with bounds.")
    return notes


def _none_feasible(standings: Standings) -> DistridgeError:
    history, needed = standings.history, [standings.output, *(each.output for each in standings.constraints)]
    if not standings.is_whole.any():
        problem = f"has given {' and '.join(dict.fromkeys(needed))}. See why with status."
    elif not standings.is_allowed.any():
        problem = "lies within the bounds."
    else:
        row, rules = standings.order[0], " and ".join(map(str, standings.constraints))
        nearest = ", ".join(f"{name} = {history.values(name)[row]:.6g}" for name in dict.fromkeys(needed[1:]))
        problem = f"meets {rules}. The nearest is row {row}, with {nearest}."
    return DistridgeError(
        f"None of the {np.count_nonzero(~history.pending):,} runs {problem} They are all kept: raise budget to go on "
        "from them, or relax a constraint or a bound."
    )
