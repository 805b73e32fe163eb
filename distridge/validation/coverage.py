"""Whether the runs cover the inputs' distribution, so that a model of them can answer questions about it.

A gap must be large enough to matter, and also beyond what chance leaves in an honest design of that size.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from distridge.numerics.arrays import Array
from distridge.numerics.discrete import Categorical
from distridge.numerics.law import Law
from distridge.numerics.marginals import MAX_LEADING, Marginals
from distridge.numerics.names import listed
from distridge.numerics.space import InputSpace
from distridge.training.survey import MAX_DENSE_INPUTS
from distridge.validation.extent import TrainingExtent

# The chance that an honest design fails each of the checks.
FALSE_ALARM = 1e-3
# Shares of an input's probability: beyond the runs at one end, and in a hole between them.
END_GAP, HOLE = 0.1, 0.3
# A hole must also span this share of the runs' own range, which the gaps of three even levels do not.
HOLE_WIDTH = 0.7
# The Kolmogorov distance from an input's distribution at which runs no longer stand for it.
LOPSIDED = 0.15
STRONG_CORRELATION = 0.8
# A corner of two inputs' plane takes this share of each.
CORNER = 0.4
# A combination of inputs is fixed if its variance is below this share of the least that chance would give.
FIXED = 1e-4
# Independent draws have a mean Cramér–von Mises statistic of 1/6, and Sobol and Latin designs far less.
STRATIFIED = 0.07
# Labels that no run has are a gap if they have this much probability together.
UNSEEN = 0.01
# Dependent inputs are compared with this many designs from their declared distribution, of at most so many runs.
REPLICATES, REPLICATE_RUNS = 100, 256
NAMED = 6
# This many runs show any gap that is large enough to count.
MAX_POINTS = 1024


@dataclass(frozen=True)
class Gap:
    """Something that the runs leave out, in words. It is at the "end" of a range, a "hole" in it, or "joint"."""

    kind: Literal["end", "hole", "joint"]
    columns: tuple[int, ...]
    text: str


def find_gaps(inputs: InputSpace, extent: TrainingExtent) -> list[Gap]:
    return [*_range_gaps(inputs, extent), *_label_gaps(inputs, extent), *_joint_gaps(inputs, extent)]


def are_lopsided(shares: Array, weights: Array) -> bool:
    """Whether runs span their inputs' ranges, yet crowd in a part of one. `shares` (N, m) are their probabilities."""
    order = np.argsort(shares, axis=0)
    ordered, steps = np.take_along_axis(shares, order, 0), weights[order] / weights.sum()
    distance = np.abs(np.cumsum(steps, axis=0) - steps / 2 - ordered).max()
    count = weights.sum() ** 2 / (weights @ weights)
    by_chance = np.sqrt(np.log(2 * shares.shape[1] / FALSE_ALARM) / (2 * count))
    end = np.maximum(ordered[0], 1 - ordered[-1])
    return bool(distance > max(by_chance, LOPSIDED) and not _is_short(end, count).any())


def _is_short(end: Array, count: float) -> Array:
    return (end > END_GAP) & (2 * (1 - end) ** count < FALSE_ALARM / len(end))


def described(gaps: list[Gap]) -> str:
    more = f"; and {len(gaps) - NAMED:,} more such gaps" if len(gaps) > NAMED else ""
    return "; ".join(gap.text for gap in gaps[:NAMED]) + more


def _range_gaps(inputs: InputSpace, extent: TrainingExtent) -> Iterator[Gap]:
    columns, count = np.flatnonzero(inputs.declared & ~inputs.categorical & ~inputs.fixed), extent.independent_runs
    if not len(columns):
        return
    ends = inputs.normalize(np.array([extent.low, extent.high]))
    z = np.sort(np.vstack([ends, extent.points[:MAX_POINTS]])[:, columns], axis=0)
    below, up_to = Marginals.of(inputs, extent)[columns].cells(z)
    steps, widest = (below[1:] - up_to[:-1]).clip(0), np.diff(z, axis=0).argmax(axis=0)[None]
    hole, width = (np.take_along_axis(each, widest, 0)[0] for each in (steps, np.diff(z, axis=0)))
    end = np.maximum(below[0], 1 - up_to[-1])
    allowed = FALSE_ALARM / len(columns)
    is_short = _is_short(end, count)
    is_hollow, seen = np.zeros(len(columns), bool), min(count, len(extent.points), MAX_POINTS)
    if seen:
        # A grid of midpoints, or of quadrature nodes, leaves half a step at each end.
        is_short &= (end > 0.6 * steps.max(axis=0)) | (end > 0.3)
        is_hollow = (hole > HOLE) & (width > HOLE_WIDTH * (z[-1] - z[0])) & (seen * (1 - hole) ** (seen - 1) < allowed)
    for place in np.flatnonzero(is_short | is_hollow):
        column = int(columns[place])
        name, low, unit = inputs.names[column], f"{extent.low[column]:.4g}", inputs.units[column]
        high = f"{extent.high[column]:.4g}{f' {unit}' if unit else ''}"
        if is_short[place]:
            covered = up_to[-1, place] - below[0, place]
            text = f"{name} runs only from {low} to {high}, which is {covered:.0%} of its declared distribution"
            yield Gap("end", (column,), text)
        if is_hollow[place]:
            yield Gap("hole", (column,), f"{name} has runs near {low} and {high}, and none between")


def _label_gaps(inputs: InputSpace, extent: TrainingExtent) -> Iterator[Gap]:
    """Nothing can be interpolated between labels, so chance is no excuse."""
    for column, distribution in inputs.discrete.items():
        if isinstance(distribution, Categorical) and len(extent.points):
            mass = distribution.levels()[1]
            unseen = np.setdiff1d(np.flatnonzero(mass), labels_seen(inputs, extent, column))
            if mass[unseen].sum() > UNSEEN:
                missing = listed([repr(distribution.labels[place]) for place in unseen], NAMED)
                yield Gap("end", (column,), f"no run has {missing} for {inputs.names[column]}")


def labels_seen(inputs: InputSpace, extent: TrainingExtent, column: int) -> Array:
    """The positions of those of a category's labels that the runs have."""
    return np.unique((inputs.centre[column] + inputs.spread[column] * extent.points[:, column]).round())


def _joint_gaps(inputs: InputSpace, extent: TrainingExtent) -> Iterator[Gap]:
    points, count = extent.points[:MAX_POINTS], len(np.unique(extent.groups[:MAX_POINTS]))
    columns = np.flatnonzero(np.ptp(points, axis=0) > 0) if len(points) else np.empty(0, int)

    def gap(chosen: Array, text: str) -> Gap:
        names = listed([inputs.names[column] for column in chosen], NAMED)
        return Gap("joint", tuple(chosen.tolist()), text.format(names))

    if extent.base_point is not None and np.count_nonzero(inputs.continuous[columns]) > 1:
        yield gap(columns, "{} change one at a time, so nothing shows how they act together")
        return
    if count < 5 or not 2 <= len(columns) <= MAX_DENSE_INPUTS:
        return
    law = Law.of(inputs, extent)
    shares, block = law.marginals[columns].probability(points[:, columns]), law.block_of[columns]
    correlation = rank_correlation(points[:, columns])
    first, second = np.triu_indices(len(columns), 1)
    strength, allowed = np.minimum(np.abs(correlation[first, second]), 1), FALSE_ALARM / len(first)
    if (is_tied := (block[first] == block[second]) & (block[first] >= 0)).any():
        pairs = columns[first[is_tied]], columns[second[is_tied]]
        strength[is_tied] = _beyond_declared(law, pairs, correlation[first, second][is_tied], count)
    chance = special.betainc((count - 2) / 2, 0.5, 1 - strength**2)
    if is_stratified := _is_stratified(shares, inputs.declared[columns], inputs.continuous[columns] & (block < 0)):
        # Two columns of Sobol points share k leading digits once in about countᵏ, and then correlate by 1 − 4⁻ᵏ.
        # The digits after those that the points resolve are random, so a tie in rank is no tie in value.
        plain = np.abs(np.corrcoef(points[:, columns].T))[first, second]
        chance = np.maximum(chance, 10 * ~is_tied * np.abs(1 - np.minimum(strength, plain)) ** (np.log2(count) / 2))
    together = (strength > STRONG_CORRELATION) & (chance < allowed)
    for one, other in zip(first[together], second[together], strict=True):
        yield gap(columns[[one, other]], f"{{}} move together, with a correlation of {correlation[one, other]:.2f}")
    if together.any():
        return
    declared_sums = len(inputs.shares) + np.count_nonzero(np.linalg.eigvalsh(inputs.copula[1]) < 100 * FIXED)
    if (shape := extent.shape) and (fixed := shape.variances < FIXED).sum() > declared_sums:
        weights = np.abs(shape.thin[:, fixed] * points.std(axis=0)[:, None]).max(axis=1)
        yield gap(np.flatnonzero(weights > 0.1 * weights.max()), "{} move together: a weighted sum of them is constant")
    elif not is_stratified and len(columns) <= MAX_LEADING:
        sides = np.hstack([shares < CORNER, shares > 1 - CORNER]).astype(float)
        share, meeting = sides.mean(axis=0), sides.T @ sides
        share = np.where(np.tile((inputs.declared & inputs.continuous)[columns], 2), CORNER * (share > 0), share)
        empty = (meeting == 0) & (4 * (1 - np.outer(share, share)) ** count < allowed)
        empty = empty.reshape(2, len(columns), 2, -1).any(axis=(0, 2))[first, second] & ~is_tied
        for one, other in zip(first[empty], second[empty], strict=True):
            yield gap(columns[[one, other]], "{} move together: a corner of their plane has no runs")


def _beyond_declared(law: Law, pairs: tuple[Array, Array], seen: Array, count: int) -> Array:
    """The part of the correlations `seen` between pairs of dependent inputs that their distribution does not explain.

    Across their trend the runs have 1 − |correlation| of variance. The result is the share of the declared variance
    there that they lack, as it is for independent inputs. Runs that spread more widely than declared lack none.
    """
    columns, count = np.flatnonzero(law.block_of >= 0), min(count, REPLICATE_RUNS)
    scores = np.random.default_rng(0).standard_normal((REPLICATES * count, len(columns)))
    first, second = np.searchsorted(columns, pairs)
    designs = law[columns].at(scores).reshape(REPLICATES, count, -1)
    by_chance = np.sign(seen) * [rank_correlation(design)[first, second] for design in designs]
    lacking = 1 - (1 - np.abs(seen)) / np.maximum(1 - by_chance.mean(axis=0), 1e-300)
    return np.where(np.abs(seen) > by_chance.max(axis=0) + 1e-9, lacking.clip(0, 1), 0)


def rank_correlation(points: Array) -> Array:
    """Of normal scores. It is 0 with a column that does not vary."""
    scores = special.ndtri(_mean_ranks(points))
    scores -= scores.mean(axis=0)
    scores /= np.maximum(np.linalg.norm(scores, axis=0), 1e-300)
    return scores.T @ scores


def _mean_ranks(points: Array) -> Array:
    """Each value's place in its column, between 0 and 1. Equal values share one."""
    ordered = np.sort(points, axis=0)
    places = [
        np.searchsorted(column, values, "left") + np.searchsorted(column, values, "right")
        for column, values in zip(ordered.T, points.T, strict=True)
    ]
    return np.transpose(places) / (2 * len(points))


def _is_stratified(shares: Array, declared: Array, telling: Array) -> bool:
    """Whether the runs follow the distribution of each `telling` input more evenly than chance would."""
    if not telling.any():
        return False
    shares, declared = shares[:, telling], declared[telling]
    even = (np.arange(len(shares))[:, None] + 0.5) / len(shares)
    # An undeclared input's distribution is fitted to the runs, which makes them look more even.
    limit = np.where(declared, STRATIFIED, STRATIFIED / 2).mean()
    return bool(((np.sort(shares, axis=0) - even) ** 2).sum(axis=0).mean() < limit)
