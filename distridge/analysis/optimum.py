"""A model's least or greatest value, in physical units."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distridge.analysis.domain import input_box
from distridge.analysis.moments import in_tiles
from distridge.analysis.search import MARGIN, Ellipsoid, Term, lowest_point
from distridge.errors import DistridgeError, check_choice, check_count, check_number
from distridge.numerics.arrays import Array
from distridge.numerics.profiles import Profile
from distridge.numerics.surrogate import Surrogate

# For each relation, the sides of the limit that are forbidden.
RELATIONS = {">=": (-1,), "<=": (1,), "==": (-1, 1)}
SHOWN_INPUTS = 40
LEVEL = 0.95
ELLIPSOID_SIZES = 0.9 ** np.arange(30)


@dataclass(frozen=True, eq=False)
class Prediction:
    """One output at an optimum.

    Attributes:
        interval: the 95% prediction interval, or None if the model was not validated. It does not hold beyond the data.
        beyond_data: whether the active variables lie outside the convex hull of the runs', or an input well outside
            the runs' range.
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

    @property
    def notes(self) -> tuple[str, ...]:
        beyond = (
            "This optimum lies beyond the data, where the model extrapolates and its error is unknown. "
            "Check it with the simulator, or ask for the best point within the data (within_data=True, --within-data)."
        )
        unvalidated = "The model was not validated, so there is no interval. Fit it with validate=True for one."
        return (beyond,) * self.beyond_data + (unvalidated,) * (self.interval is None)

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
        return vars(self) | arrays | {"constraints": constraints, "notes": self.notes}


def optimum(
    model: Surrogate,
    goal: str,
    models: Mapping[str, Surrogate],
    constraints: Any = (),
    bounds: Any = None,
    within_data: bool = False,
    starts: int | None = None,
    seed: int = 0,
) -> Optimum:
    """`goal` is "minimum" or "maximum". Constraints given as text name one of `models`."""
    several = isinstance(constraints, list | tuple) and not any(isinstance(one, Surrogate) for one in constraints)
    rules = [_rule(one, model, models) for one in (constraints if several else [constraints]) if one is not None]
    box, seed = _box(model, bounds, within_data), check_count("seed", seed, 0)
    starts = int(np.clip(2**16 // len(model.inputs), 4, 32)) if starts is None else check_count("starts", starts)
    ends = model.inputs.warp(box)
    objective = _output_term(model, box, 1 if goal == "minimum" else -1)
    limits = [
        _output_term(other, box, side, level, 2 * MARGIN * (relation == "=="))
        for other, relation, level in rules
        for side in RELATIONS[relation]
    ]
    involved = dict.fromkeys([model, *(other for other, _, _ in rules)]) if within_data else {}
    # A convex hull is no smooth constraint, so ellipsoids around the runs shrink until the optimum is inside it.
    for size in ELLIPSOID_SIZES:
        t, feasible = lowest_point(objective, limits + [_data_term(of, box, size) for of in involved], starts, seed)
        inside = model.inputs.unwarp(((1 - t) * ends[0] + (1 + t) * ends[1]) / 2).clip(*box)
        x = np.select([t < -1 + 1e-12, t > 1 - 1e-12], list(box), inside)
        own = _prediction(model, x)
        found = {f"{other.output} {relation} {level:.12g}": _prediction(other, x) for other, relation, level in rules}
        beyond = any(prediction.beyond_data for prediction in (own, *found.values()))
        if not feasible:
            break
        if not (within_data and beyond):
            names, active = model.inputs.names, model.transform(x)
            return Optimum(own.output, own.fun, own.interval, beyond, goal, names, x, active, found)
    where = "the bounds and the data" if within_data else "the bounds"
    nearest = ", ".join(f"{prediction.output} = {prediction.fun:.6g}" for prediction in found.values())
    detail = f" that meet {' and '.join(found)}. The nearest give {nearest}" if found else ""
    raise DistridgeError(f"No inputs were found within {where}{detail}. Relax a constraint or a bound.")


def _term(model: Surrogate, box: Array, profile: Profile | Ellipsoid, level: float, unit: float) -> Term:
    low, high = model.inputs.normalize(box)
    return Term(profile, (low + high) / 2 @ model.directions, (high - low)[:, None] / 2 * model.directions, level, unit)


def _output_term(model: Surrogate, box: Array, side: int, level: float | None = None, slack: float = 0.0) -> Term:
    """In units of the output's deviation, and positive on this side of the level."""
    values = in_tiles(model.profile.value, model.coverage.active, model.profile.width)
    unit = side * (float(values.std()) or 1.0)
    return _term(model, box, model.profile, float(values.mean()) if level is None else level + slack * unit, unit)


def _data_term(model: Surrogate, box: Array, size: float) -> Term:
    """Positive outside the ellipsoid that holds all the runs, scaled by `size`."""
    ellipsoid = Ellipsoid(model.coverage.active)
    level = size**2 * float(ellipsoid.value(model.coverage.active).max())
    return _term(model, box, ellipsoid, level, level)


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


def _box(model: Surrogate, bounds: Any, within_data: bool) -> Array:
    """(2, m): the inputs' box, with the ends that `bounds` gives in place of its own."""
    inputs, box = model.inputs, np.array(input_box(model.inputs, model.coverage))
    columns: Any = slice(None)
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
    if within_data:
        box = np.array([np.maximum(box[0], model.coverage.low), np.minimum(box[1], model.coverage.high)])
    names = np.array(inputs.names)
    if (unbounded := ~np.isfinite(inputs.warp(box)).all(axis=0)).any():
        raise DistridgeError(
            f"An optimum needs finite bounds on every input, and positive ones on a log scale. Give them with bounds= "
            f"(--bound NAME LOW HIGH on the command line) for {_some(names[unbounded])}."
        )
    if (crossed := box[0] > box[1]).any():
        rule = "have low ≤ high and overlap the runs" if within_data else "have low ≤ high"
        raise DistridgeError(f"bounds must {rule}, and do not for {_some(names[crossed])}.")
    return box


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:20]) + (f" and {len(listed) - 20:,} more" if len(listed) > 20 else "")


def _prediction(model: Surrogate, x: Array) -> Prediction:
    interval = None
    if model.held_out is not None:
        low, high = model.predict_interval(x, LEVEL)
        interval = float(low), float(high)
    return Prediction(model.output, float(model.predict(x)), interval, _is_beyond_data(model, x))


def _is_beyond_data(model: Surrogate, x: Array) -> bool:
    from scipy import optimize

    runs = model.coverage
    low, high, warped = model.inputs.warp(np.array([runs.low, runs.high, x]))
    if (np.abs(warped - (low + high) / 2) > 0.6 * (high - low) + 1e-12 * np.abs(high)).any():
        return True
    # Inside the hull, some convex combination of the runs' offsets from the point is zero.
    offsets = runs.active - model.transform(x)
    system = np.vstack([offsets.T, np.ones(len(offsets))])
    return bool(optimize.nnls(system, np.eye(len(system))[-1])[1] > 1e-6)
