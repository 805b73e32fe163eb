"""A model's least or greatest value, in physical units."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distridge.analysis.domain import input_box
from distridge.analysis.search import MARGIN, Term, lowest_point
from distridge.analysis.surrogate import Surrogate
from distridge.analysis.within_data import data_terms, is_beyond_data, term
from distridge.errors import DistridgeError, check_choice, check_count, check_number
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import predicted

# For each relation, the sides of the limit that are forbidden.
RELATIONS = {">=": (-1,), "<=": (1,), "==": (-1, 1)}
SHOWN_INPUTS = 40
LEVEL = 0.95
ELLIPSOID_SIZES = (1.0, 0.9, 0.81, 0.73, 0.65, 0.55, 0.45, 0.35, 0.25, 0.15)


@dataclass(frozen=True, eq=False)
class Prediction:
    """One output at an optimum.

    Attributes:
        interval: the 95% prediction interval, or None if the model was not validated. It does not hold beyond the data.
        beyond_data: whether the point is unlike the runs, in its active variables or in its inputs.
    """

    output: str
    fun: float
    interval: tuple[float, float] | None
    beyond_data: bool

    def _text(self) -> str:
        interval = ", 95% interval {:.6g} to {:.6g}".format(*self.interval) if self.interval else ""
        return f"{self.fun:.6g}{interval}"


@dataclass(frozen=True, eq=False, repr=False)
class Optimum(Prediction):
    """The inputs `x` (m,) that give the best predicted value `fun`, and what each constraint's model predicts there.

    `beyond_data` covers those models too.
    """

    goal: str
    names: tuple[str, ...]
    x: Array
    active: Array
    constraints: Mapping[str, Prediction]
    cautions: tuple[str, ...]

    @property
    def notes(self) -> tuple[str, ...]:
        beyond = (
            "This optimum lies beyond the data, where the model extrapolates and its error is unknown. "
            "Check it with the simulator, or ask for the best point within the data (within_data=True, --within-data)."
        )
        unvalidated = "The model was not validated, so there is no interval. Fit it with validate=True for one."
        return self.cautions + (beyond,) * self.beyond_data + (unvalidated,) * (self.interval is None)

    def __repr__(self) -> str:
        width = max(map(len, self.names[:SHOWN_INPUTS]))
        lines = [f"{self.goal.capitalize()} of {self.output}: {self._text()}"]
        lines += [f"  With {rule}: {prediction._text()}" for rule, prediction in self.constraints.items()]
        lines += [
            f"  {name:<{width}}  {value: .6g}" for name, value in zip(self.names[:SHOWN_INPUTS], self.x, strict=False)
        ]
        if len(self.names) > SHOWN_INPUTS:
            lines.append(f"  and {len(self.names) - SHOWN_INPUTS:,} more inputs")
        return "\n".join(lines + [f"  Note: {note}" for note in self.notes])

    def to_dict(self) -> dict[str, Any]:
        constraints = {rule: vars(prediction) for rule, prediction in self.constraints.items()}
        arrays = {"x": self.x.tolist(), "active": self.active.tolist()}
        own = {name: value for name, value in vars(self).items() if name != "cautions"}
        return own | arrays | {"constraints": constraints, "notes": self.notes}


def optimum(
    model: Surrogate,
    goal: str,
    models: Mapping[str, Surrogate],
    constraints: Any = (),
    bounds: Any = None,
    within_data: bool = False,
    starts: int | None = None,
    seed: int = 0,
    extrapolate: bool = False,
) -> Optimum:
    """`goal` is "minimum" or "maximum". Constraints given as text name one of `models`."""
    several = isinstance(constraints, list | tuple) and not any(isinstance(one, Surrogate) for one in constraints)
    rules = [_rule(one, model, models) for one in (constraints if several else [constraints]) if one is not None]
    (box, bounded), seed = _box(model, bounds, within_data), check_count("seed", seed, 0)
    starts = int(np.clip(2**16 // len(model.inputs), 4, 32)) if starts is None else check_count("starts", starts)
    involved = list(dict.fromkeys([model, *(other for other, _, _ in rules)]))
    for each in () if within_data or extrapolate else involved:
        # Bounds of the user's own are the question, and `beyond_data` says where they leave the runs.
        gaps = (gap for gap in each.gaps if not (gap.kind == "end" and bounded[gap.columns[0]]))
        each.require_cover(f"the {goal}", gaps, "within_data=True")
    problem = _Problem(model, 1 if goal == "minimum" else -1, rules, starts, seed)
    x, feasible = problem.best_among_runs(box, involved) if within_data else problem.best(box)
    own = _prediction(model, x)
    found = {f"{other.output} {relation} {level:.12g}": _prediction(other, x) for other, relation, level in rules}
    if feasible:
        beyond = any(prediction.beyond_data for prediction in (own, *found.values()))
        cautions = tuple(f"{each.output}: {caution}" for each in involved for caution in each.cautions)
        names, active = model.inputs.names, model.transform(x)
        return Optimum(own.output, own.fun, own.interval, beyond, goal, names, x, active, found, cautions)
    where = "the bounds and the data" if within_data else "the bounds"
    nearest = ", ".join(f"{prediction.output} = {prediction.fun:.6g}" for prediction in found.values())
    detail = f" that meet {' and '.join(found)}. The nearest give {nearest}" if found else ""
    raise DistridgeError(f"No inputs were found within {where}{detail}. Relax a constraint or a bound.")


@dataclass(frozen=True, eq=False)
class _Problem:
    """The least of side · model under the rules. Methods give physical inputs, and whether they meet the rules."""

    model: Surrogate
    side: int
    rules: Sequence[tuple[Surrogate, str, float]]
    starts: int
    seed: int

    def _terms(self, box: Array) -> tuple[Term, list[Term]]:
        limits = [
            _output_term(other, box, side, level, 2 * MARGIN * (relation == "=="))
            for other, relation, level in self.rules
            for side in RELATIONS[relation]
        ]
        return _output_term(self.model, box, self.side), limits

    def _continuous(self, box: Array, among: Sequence[Surrogate], size: float) -> tuple[Array, bool]:
        (objective, limits), ends = self._terms(box), self.model.inputs.warp(box)
        limits += [limit for each in among for limit in data_terms(each, box, size)]
        t, feasible = lowest_point(objective, limits, self.starts, self.seed)
        inside = self.model.inputs.unwarp(((1 - t) * ends[0] + (1 + t) * ends[1]) / 2).clip(*box)
        return np.select([t < -1 + 1e-12, t > 1 - 1e-12], list(box), inside), feasible

    def best(self, box: Array, among: Sequence[Surrogate] = (), size: float = 1.0) -> tuple[Array, bool]:
        """Each discrete input in turn is fixed at the better of the levels beside its continuous optimum."""
        inputs, (x, feasible) = self.model.inputs, self._continuous(box, among, size)
        for levels in self.model.extent.discrete(inputs):
            column = levels.column
            values = (inputs.centre[column] + inputs.spread[column] * levels.values).round()
            values = values[(box[0, column] <= values) & (values <= box[1, column])]
            tries = []
            for value in values[np.argsort(np.abs(values - x[column]))[:2]]:
                fixed = np.where(np.arange(len(x)) == column, value, box)
                is_there = value == x[column]
                tries.append((*((x, feasible) if is_there else self._continuous(fixed, among, size)), fixed))
                if is_there:
                    break
            if tries:
                x, feasible, box = min(tries, key=lambda tried: (not tried[1], self._cost(tried[0])))
        return x, feasible

    def best_among_runs(self, box: Array, among: Sequence[Surrogate]) -> tuple[Array, bool]:
        """Being like the runs is no smooth constraint, so ellipsoids around them shrink until the optimum is.

        Where they lie on no convex shape that fails, and the best of the runs themselves is the answer.
        """
        for size in ELLIPSOID_SIZES:
            x, feasible = self.best(box, among, size)
            if not feasible or not any(is_beyond_data(each, x) for each in among):
                break
        else:
            feasible = False
        inputs = self.model.inputs
        runs, slack = inputs.denormalize(self.model.extent.points), 1e-9 * np.ptp(box, axis=0)
        runs = runs[((box[0] - slack <= runs) & (runs <= box[1] + slack)).all(axis=1)].clip(*box)
        for other, relation, level in self.rules:
            runs = runs[np.all([side * (_values(other, runs) - level) <= 0 for side in RELATIONS[relation]], axis=0)]
        for run in runs[np.argsort(self.side * _values(self.model, runs))[:10]]:
            if feasible and self._cost(x) <= self._cost(run):
                break
            if not any(is_beyond_data(each, run) for each in among):
                return run, True
        return x, feasible

    def _cost(self, x: Array) -> float:
        return self.side * float(_values(self.model, x[None])[0])


def _values(model: Surrogate, x: Array) -> Array:
    return predicted(model.predictor, model.inputs.normalize(x))


def _output_term(model: Surrogate, box: Array, side: int, level: float | None = None, slack: float = 0.0) -> Term:
    """In units of the output's deviation, and positive on this side of the level."""
    values = predicted(model.profile, model.extent.active)
    unit = side * (float(values.std()) or 1.0)
    level = float(values.mean()) if level is None else level + slack * unit
    return term(model.inputs, box, model.span, model.profile, level, unit)


def _rule(constraint: Any, model: Surrogate, models: Mapping[str, Surrogate]) -> tuple[Surrogate, str, float]:
    if isinstance(constraint, str) and (
        match := re.fullmatch(r"(.+?)([<>=]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*", constraint)
    ):
        if (name := match[1].strip()) not in models:
            raise DistridgeError(
                f"The constraint {constraint!r} needs a model of {name!r}, and the outputs here are {list(models)}. "
                "Fit all the outputs together, or give the constraint as (model, '>=', value)."
            )
        constraint = models[name], match[2][0] + "=", float(match[3])
    if not (isinstance(constraint, Sequence) and len(constraint) == 3 and isinstance(constraint[0], Surrogate)):
        raise DistridgeError(f"A constraint must be like 'Lift>=0.3' or (lift_model, '>=', 0.3), got {constraint!r}.")
    other, relation, level = constraint
    if other.inputs.names != model.inputs.names or (other.inputs.logarithmic != model.inputs.logarithmic).any():
        raise DistridgeError(
            f"The models of {other.output} and {model.output} must have the same inputs, in the same order and with "
            "the same ones on a log scale. Fit both with the same inputs=."
        )
    return (
        other,
        check_choice("A constraint's relation", relation, RELATIONS),
        check_number("A constraint's limit", level),
    )


def _box(model: Surrogate, bounds: Any, within_data: bool) -> tuple[Array, Array]:
    """(2, m): the inputs' box, with the ends that `bounds` gives in place of its own; and the inputs that it bounds."""
    inputs, box = model.inputs, np.array(input_box(model.inputs, model.extent))
    columns: Any = slice(None)
    bounded = np.zeros(len(inputs), bool)
    if isinstance(bounds, Mapping):
        positions = {name: column for column, name in enumerate(inputs.names)}
        if unknown := [name for name in bounds if name not in positions]:
            raise DistridgeError(f"bounds names {unknown[0]!r}, but the inputs are {_some(inputs.names)}.")
        columns, bounds = [positions[name] for name in bounds], list(bounds.values()) or None
    if bounds is not None:
        try:
            given = np.array(bounds, dtype=float)
            if given.shape not in ((len(box[0, columns]), 2), (2,) if isinstance(columns, slice) else None):
                raise ValueError(f"its shape is {given.shape}")
        except (TypeError, ValueError) as error:
            raise DistridgeError(
                f"bounds must be a pair (low, high), a pair for each input, or a mapping of names to pairs: {error}."
            ) from error
        given = np.atleast_2d(given).T
        box[:, columns] = np.where(np.isnan(given), box[:, columns], given)
        bounded[columns] = ~np.isnan(given).any(axis=0)
    if within_data:
        box = np.array([np.maximum(box[0], model.extent.low), np.minimum(box[1], model.extent.high)])
    names = np.array(inputs.names)
    if (unbounded := ~np.isfinite(inputs.warp(box)).all(axis=0)).any():
        raise DistridgeError(
            f"An optimum needs finite bounds on every input, and positive ones on a log scale. Give them with bounds= "
            f"(--bound NAME LOW HIGH on the command line) for {_some(names[unbounded])}."
        )
    if (crossed := box[0] > box[1]).any():
        rule = "have low ≤ high and overlap the runs" if within_data else "have low ≤ high"
        raise DistridgeError(f"bounds must {rule}, and do not for {_some(names[crossed])}.")
    return box, bounded


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:20]) + (f" and {len(listed) - 20:,} more" if len(listed) > 20 else "")


def _prediction(model: Surrogate, x: Array) -> Prediction:
    interval = None
    if model.held_out is not None:
        low, high = model.interval_at(model.held_out, LEVEL, x)
        interval = float(low), float(high)
    return Prediction(model.output, float(model.value_at(x)), interval, is_beyond_data(model, x))
