"""A model's least or greatest value, in physical units."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distridge.analysis.bounds import Box
from distridge.analysis.dependence import correlation_term, sum_terms, with_whole_shares
from distridge.analysis.mixed_search import MixedSearch
from distridge.analysis.search import MARGIN, Search, Term
from distridge.analysis.surrogate import Surrogate, quantity
from distridge.analysis.within_data import data_terms, is_beyond_data, term
from distridge.errors import DistridgeError, check_choice, check_count, check_number
from distridge.models.positive import Positive
from distridge.numerics.arrays import Array
from distridge.numerics.law import Copula, Law, ShareGroup
from distridge.numerics.names import listed
from distridge.numerics.predictor import Projected, predicted

RULE = r"(.+?)([<>=]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"
# For each relation, the sides of the limit that are forbidden.
RELATIONS = {">=": (-1,), "<=": (1,), "==": (-1, 1)}
SHOWN_INPUTS = 40
LEVEL = 0.95
REGION = 0.99
ELLIPSOID_SIZES = (1.0, 0.9, 0.81, 0.73, 0.65, 0.55, 0.45, 0.35, 0.25, 0.15)


@dataclass(frozen=True, eq=False)
class Prediction:
    """One output at an optimum.

    Attributes:
        interval: the 95% prediction interval, or None if the model was not validated. Beyond the data it rests on the
            model's own uncertainty, which no run has tested there.
        beyond_data: whether the point is unlike the runs, in its active variables or in its inputs.
    """

    output: str
    fun: float
    interval: tuple[float, float] | None
    beyond_data: bool
    unit: str | None

    def _text(self) -> str:
        interval = ", 95% interval {:.6g} to {:.6g}".format(*self.interval) if self.interval else ""
        return quantity(f"{self.fun:.6g}", self.unit) + interval


@dataclass(frozen=True, eq=False, repr=False)
class Optimum(Prediction):
    """The inputs `x` (m,) that give the best predicted value `fun`, and what each constraint's model predicts there.

    `inputs` has `x` by name, with labels and ints. `beyond_data` covers the constraints' models too.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> model = dr.fit(dr.Samples(x, x @ [3, 4, 0], inputs=dr.Uniform(-1, 1)), dim=1, degree=1)
        >>> best = model.minimize(bounds={"x1": (0, 1)})
        >>> round(best.fun, 3), round(best.inputs["x2"], 3), best.to_dict()["goal"]
        (-4.0, -1.0, 'minimum')
    """

    goal: str
    names: tuple[str, ...]
    x: Array
    inputs: Mapping[str, Any]
    units: tuple[str | None, ...]
    active: Array
    constraints: Mapping[str, Prediction]
    cautions: tuple[str, ...]

    @property
    def notes(self) -> tuple[str, ...]:
        """What to distrust, in sentences."""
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
        for name, unit in zip(self.names[:SHOWN_INPUTS], self.units, strict=False):
            value = self.inputs[name]
            shown = f"{value: .6g}" if isinstance(value, float) else f"{value: }" if type(value) is int else f" {value}"
            lines.append(f"  {name:<{width}}  {quantity(shown, unit)}")
        if len(self.names) > SHOWN_INPUTS:
            lines.append(f"  and {len(self.names) - SHOWN_INPUTS:,} more inputs")
        return "\n".join(lines + [f"  Note: {note}" for note in self.notes])

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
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
    region: float = REGION,
) -> Optimum:
    """`goal` is "minimum" or "maximum". Constraints given as text name one of `models`."""
    several = isinstance(constraints, list | tuple) and not any(isinstance(one, Surrogate) for one in constraints)
    rules = [_rule(one, model, models) for one in (constraints if several else [constraints]) if one is not None]
    if not 0 < check_number("region", region) <= 1:
        raise DistridgeError(f"region must be a probability above 0 and at most 1, such as 0.99, got {region!r}.")
    box = Box.of(replace(model, extent=_scalar(model).visited), bounds, within_data, extrapolate)
    seed = check_count("seed", seed, 0)
    starts = int(np.clip(2**16 // len(model.inputs), 4, 32)) if starts is None else check_count("starts", starts)
    involved = list(dict.fromkeys([model, *(other for other, _, _ in rules)]))
    for each in () if within_data or extrapolate else involved:
        # Bounds of the user's own are the question, and `beyond_data` says where they leave the runs.
        gaps = (gap for gap in each.gaps if not (gap.kind == "end" and box.bounded[gap.columns[0]]))
        each.require_cover(f"the {goal}", gaps, "within_data=True")
    blocks = Law.of(model.inputs, model.extent).blocks if model.inputs.is_dependent else ()
    copulas = [block for block in blocks if isinstance(block, Copula) and region < 1]
    plausible = [correlation_term(box, copula, region) for copula in copulas]
    sums = [limit for block in blocks if isinstance(block, ShareGroup) for limit in sum_terms(box, block)]
    problem = _Problem(model, 1 if goal == "minimum" else -1, rules, box, plausible + sums, starts, seed)
    x, feasible = problem.best_among_runs(involved) if within_data else problem.best()
    inputs, own = model.inputs, _prediction(model, x)
    found = {f"{other.output} {relation} {level:.12g}": _prediction(other, x) for other, relation, level in rules}
    edges = [
        f"The correlation of {listed([inputs.names[column] for column in copula.columns], 6)} limits the search to "
        f"where they lie together with a probability of {region:g}. region=1 (--region 1) allows any corner."
        for copula, limit in zip(copulas, plausible, strict=True)
        if limit.profile.predict(inputs.normalize(x)[copula.columns]) > 0.999 * limit.level
    ]
    if feasible:
        beyond = any(prediction.beyond_data for prediction in (own, *found.values()))
        cautions = (*(f"{each.output}: {caution}" for each in involved for caution in each.cautions), *edges)
        cautions += tuple(note for each in involved for note in _floor_notes(each, x))
        point = inputs.names, x, inputs.decode(x), inputs.units, model.transform(x)
        return Optimum(own.output, own.fun, own.interval, beyond, own.unit, goal, *point, found, cautions)
    where = "the bounds and the data" if within_data else "the bounds"
    nearest = ", ".join(f"{prediction.output} = {prediction.fun:.6g}" for prediction in found.values())
    detail = f" that meet {' and '.join(found)}. The nearest give {nearest}" if found else ""
    raise DistridgeError(
        " ".join([f"No inputs were found within {where}{detail}. Relax a constraint or a bound.", *edges])
    )


@dataclass(frozen=True, eq=False)
class _Problem:
    """The least of side · model in the box, under the rules and the limits that the inputs' `dependence` sets.

    Methods give physical inputs, and whether they meet those.
    """

    model: Surrogate
    side: int
    rules: Sequence[tuple[Surrogate, str, float]]
    box: Box
    dependence: Sequence[Term]
    starts: int
    seed: int

    def best(self, among: Sequence[Surrogate] = (), size: float = 1.0) -> tuple[Array, bool]:
        box, choices = self.box, self.box.choices
        limits = [
            _output_term(other, box.ends, side, level, 2 * MARGIN * (relation == "=="))
            for other, relation, level in self.rules
            for side in RELATIONS[relation]
        ]
        limits += [*self.dependence, *(limit for each in among for limit in data_terms(each, box.ends, size))]
        search = Search(_output_term(self.model, box.ends, self.side), limits, partial(with_whole_shares, box))
        if choices:
            is_free = int(np.count_nonzero(np.ptp(box.ends, axis=0))) > len(choices)
            # Among the runs there may be a search for each size of the ellipsoids.
            starts = max(self.starts // 4, 1) if among else self.starts
            t, feasible = MixedSearch(search, choices, is_free, self.seed).lowest_point(starts)
        else:
            t, feasible = search.lowest_point(self.starts, self.seed)
        return box.exact(t), feasible

    def best_among_runs(self, among: Sequence[Surrogate]) -> tuple[Array, bool]:
        """Being like the runs is no smooth constraint, so ellipsoids around them shrink until the optimum is.

        Where they lie on no convex shape that fails, and the best of the runs themselves is the answer.
        """
        for size in ELLIPSOID_SIZES:
            x, feasible = self.best(among, size)
            if not feasible or not any(is_beyond_data(each, x) for each in among):
                break
        else:
            feasible = False
        runs = self.box.holding(self.model.inputs.denormalize(self.model.visited.points))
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


def no_optimum(model: Surrogate) -> DistridgeError:
    return DistridgeError(
        f"An optimum and its constraints need outputs that are one varying number, and {model.output!r} is a "
        "curve, a field or a constant. Give the number that you want of it as an output of its own."
    )


def _scalar(model: Surrogate) -> Surrogate:
    if hasattr(model, "shape"):
        raise no_optimum(model)
    return model


def _rule(constraint: Any, model: Surrogate, models: Mapping[str, Surrogate]) -> tuple[Surrogate, str, float]:
    if isinstance(constraint, str) and (match := re.fullmatch(RULE, constraint)):
        if (name := match[1].strip()) not in models:
            raise DistridgeError(
                f"The constraint {constraint!r} needs a model of {name!r}, and the outputs here are {list(models)}. "
                "Fit all the outputs together, or give the constraint as (model, '>=', value)."
            )
        constraint = models[name], match[2][0] + "=", float(match[3])
    if not (isinstance(constraint, Sequence) and len(constraint) == 3 and isinstance(constraint[0], Surrogate)):
        raise DistridgeError(f"A constraint must be like 'Lift>=0.3' or (lift_model, '>=', 0.3), got {constraint!r}.")
    other, relation, level = constraint
    own, theirs = model.inputs, _scalar(other).inputs
    if (own.names, own.labels) != (theirs.names, theirs.labels) or (own.logarithmic != theirs.logarithmic).any():
        raise DistridgeError(
            f"The models of {other.output} and {model.output} must have the same inputs, in the same order and with "
            "the same labels and log scales. Fit both with the same inputs=."
        )
    return (
        other,
        check_choice("A constraint's relation", relation, RELATIONS),
        check_number("A constraint's limit", level),
    )


def _prediction(model: Surrogate, x: Array) -> Prediction:
    interval, is_beyond = None, is_beyond_data(model, x)
    if model.held_out is not None:
        low, high = model.interval_at(model.held_out, LEVEL, x)
        # That all the runs are positive says nothing of the sign beyond them.
        if is_beyond:
            low = _without_floor(model).interval_at(model.held_out, LEVEL, x)[0]
        interval = float(low), float(high)
    return Prediction(model.output, float(model.value_at(x)), interval, is_beyond, model.unit)


def _without_floor(model: Surrogate) -> Surrogate:
    if not isinstance(model.profile, Positive):
        return model
    return replace(model, predictor=Projected(model.profile.inner, model.span))


def _floor_notes(model: Surrogate, x: Array) -> list[str]:
    if not (trend := float(_without_floor(model).value_at(x))) < 0 < model.value_at(x):
        return []
    return [
        f"All runs of {model.output} are positive, so the model is kept above 0. If it can be negative, expect about "
        f"{quantity(f'{trend:.3g}', model.unit)} here."
    ]
