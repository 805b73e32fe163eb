"""The prior of the inputs, as a function of independent standard normal scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import special

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.discrete import Categorical, Fixed, Levels
from distridge.numerics.distributions import Distribution
from distridge.numerics.joint import Inputs, correlation_matrix
from distridge.numerics.kinds import as_distribution
from distridge.numerics.law import Copula, Law
from distridge.numerics.space import InputSpace
from distridge.validation.extent import TrainingExtent

# The chance that independent undeclared inputs are taken for correlated ones.
FALSE_ALARM = 1e-3
MAX_CORRELATED = 2000
STEP = 1e-6


@dataclass(frozen=True, eq=False)
class Prior:
    """`law` gives the normalised values of `space`. That is the surrogate's own `inputs`, unless some were changed."""

    inputs: InputSpace
    space: InputSpace
    law: Law

    @classmethod
    def of(cls, inputs: InputSpace, extent: TrainingExtent | None = None, changes: Any = None) -> Self:
        """Undeclared inputs get the range, moments, whole levels and correlations that they have in the runs."""
        if not isinstance(changes, Mapping | None):
            raise DistridgeError(
                f"prior must map names of inputs to distributions or to known values, got {changes!r:.80}."
            )
        given = {name: _checked(inputs, name, value) for name, value in (changes or {}).items()}
        given = (_whole_levels(inputs, extent) if extent and not inputs.declared.all() else {}) | given
        space = _changed(inputs, given, changes) if given else inputs
        if space.fixed.all():
            raise DistridgeError("Every input is fixed, so there is nothing to calibrate. Give one a distribution.")
        pairs = {(first, second): value for first, second, value in space.pairs}
        if extent:
            pairs |= _seen_correlation(extent, ~inputs.declared & ~np.isin(inputs.names, list(changes or ())))
        return cls(inputs, space, Law.of(space, extent, copula=correlation_matrix(range(len(space)), pairs)))

    def spread_scores(self, count: int, generator: np.random.Generator) -> Array:
        """(count, m): a Latin hypercube, whose every column is as even as can be."""
        slices = special.ndtri((np.arange(count) + 0.5) / count)
        return generator.permuted(np.tile(slices[:, None], len(self.inputs)), axis=0)

    def physical(self, scores: Array) -> Array:
        return self.space.valid(self.law.at(scores))

    def normalized(self, scores: Array) -> Array:
        """The surrogate's normalised inputs."""
        return self.law.at(scores) if self.space is self.inputs else self.inputs.normalize(self.physical(scores))

    def pullback(self, scores: Array, gradients: Array) -> Array:
        """Gradients (N, K, m) in the scores (N, m), from those in the surrogate's normalised inputs."""
        if self.space is not self.inputs:
            x = self.physical(scores)
            gain = self.inputs.gain / np.where(self.inputs.logarithmic, x, 1)
            gradients = gradients * (self.space.stretch(x) * gain)[:, None]
        pulled = gradients * self.law.marginals.at(scores)[1][:, None]
        for block in self.law.blocks:
            own, outer = scores[:, block.columns], gradients[..., block.columns]
            if isinstance(block, Copula):
                slopes = block.marginals.at(own @ block.root.T)[1]
                pulled[..., block.columns] = outer * slopes[:, None] @ block.root
            else:
                steps = [block.at(own + step) - block.at(own - step) for step in STEP * np.eye(own.shape[1])]
                pulled[..., block.columns] = outer @ np.stack(steps, axis=-1) / (2 * STEP)
        return pulled


def _checked(inputs: InputSpace, name: str, value: Any) -> Distribution:
    """The distribution that takes the place of an input's own, with a category's labels as their positions."""
    if name not in inputs.names:
        raise DistridgeError(f"prior names {name!r}, but the inputs are {list(inputs.names[:20])}.")
    column = inputs.names.index(name)
    own, labels = inputs.distributions[column], inputs.labels[column]
    new = Fixed(value) if isinstance(value, Real | str) else as_distribution(value, name)  # type: ignore[arg-type]
    if new == own:
        return new
    if inputs.spread[column] == 0:
        raise DistridgeError(f"prior names {name!r}, which never varied in the runs. The model knows no other value.")
    if labels or isinstance(new, Categorical) or isinstance(getattr(new, "value", None), str):
        wanted = new.labels if isinstance(new, Categorical) else [getattr(new, "value", None)]
        if not set(wanted) <= set(labels or ()):
            raise DistridgeError(f"prior for {name!r} must keep to what it can take, {own or 'numbers'}, got {new}.")
        places = np.array([(labels or ()).index(label) for label in wanted])
        if not isinstance(new, Categorical):
            return Fixed(int(places[0]))
        return Levels(tuple(np.sort(places)), tuple(new.levels()[1][np.argsort(places)]))
    points = new.quantile(np.linspace(0, 1, 101))
    is_off_levels = column in inputs.discrete and (inputs.discrete[column].nearest(points) != points).any()
    if is_off_levels or (inputs.logarithmic[column] and points[0] <= 0):
        rule = "its levels" if is_off_levels else "positive values"
        raise DistridgeError(f"prior for {name!r}, which is {own}, must keep to {rule}, got {new}.")
    return new


def _changed(inputs: InputSpace, given: Mapping[str, Distribution], changes: Any) -> InputSpace:
    joint = inputs.joint
    correlation, shares = joint.correlation, joint.shares
    if isinstance(changes, Inputs):
        correlation = {pair: v for pair, v in correlation.items() if not changes.keys() & pair} | changes.correlation
        shares = (*(group for group in shares if not changes.keys() >= set(group)), *changes.shares)
    for group in (*correlation, *shares):
        if known := [name for name in group if isinstance(given.get(name), Fixed)]:
            raise DistridgeError(
                f"prior fixes {known[0]!r}, which is tied to others among {list(group)}. Give prior as an Inputs that "
                "says how those are distributed once it is known."
            )
    space = InputSpace.of(Inputs(dict(joint) | dict(given), correlation, shares))
    return space.standardised(inputs.centre, inputs.spread)


def _whole_levels(inputs: InputSpace, extent: TrainingExtent) -> dict[str, Distribution]:
    found: dict[str, Distribution] = {}
    for column in (levels.column for levels in extent.discrete(inputs)):
        x = np.round(inputs.centre[column] + inputs.spread[column] * extent.sample[:, column])
        values, level = np.unique(x, return_inverse=True)
        mass = np.bincount(level, extent.sample_weight)
        found[inputs.names[column]] = Levels(tuple(values), tuple(mass / mass.sum()))
    return found


def _seen_correlation(extent: TrainingExtent, chosen: Array) -> dict[tuple[int, int], float]:
    """Of the normal scores of those `chosen` inputs that go together in the runs beyond chance."""
    columns, runs = np.flatnonzero(chosen & (extent.deviation > 0)), len(extent.sample)
    if not 1 < len(columns) <= MAX_CORRELATED or runs < 4:
        return {}
    from scipy.stats import rankdata

    scores = special.ndtri(rankdata(extent.sample[:, columns], axis=0) / (runs + 1))
    scores = (scores - scores.mean(axis=0)) / (scores.std(axis=0) + 1e-300)
    among = scores.T @ scores / runs * (1 - 1e-6)
    independent = max(min(runs, extent.independent_runs) - 3, 1)
    limit = np.tanh(-special.ndtri(FALSE_ALARM / len(columns) ** 2) / np.sqrt(independent))
    tied = np.flatnonzero((np.abs(among) > limit).sum(axis=0) > 1)
    return {(int(columns[i]), int(columns[j])): float(among[i, j]) for i in tied for j in tied if i < j}
