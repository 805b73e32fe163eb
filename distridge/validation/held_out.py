"""What held-out runs say of a model's error, and the intervals that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from distridge.numerics.arrays import Array
from distridge.numerics.neighbours import nearest
from distridge.numerics.state import stored

# The error is taken to grow as the square of the distance from the runs. Between these multiples of the distance that
# validation tested, it becomes wholly unknown.
UNTESTED = (1.5, 6.0)


@stored("level_gap", 1, "column levels size")
@dataclass(frozen=True, eq=False)
class LevelGap:
    """The RMS error between the `levels` of one normalised input, beyond that on them."""

    column: int
    levels: Array
    size: float

    def at(self, z: Array) -> Array:
        """0 on a level, and greatest midway to the next. Beyond the last it grows on."""
        value, levels = z[..., self.column], self.levels
        within = np.abs(np.sin(np.pi * np.interp(value, levels, np.arange(len(levels)))))
        beyond = np.maximum(np.maximum(levels[0] - value, value - levels[-1]), 0) / np.diff(levels).mean()
        return self.size * np.sqrt(2) * (within + np.pi * beyond)


@stored("remoteness", 1, "anchors reach usual most")
@dataclass(frozen=True, eq=False)
class Remoteness:
    """For clustered runs, which leave wide spaces: the least uncertainty at a distance from the `anchors`. It is the
    `usual` one at the `reach` that held-out runs had from the others, and grows to `most` times that.
    """

    anchors: Array
    reach: float
    usual: float
    most: float

    def of_distance(self, distance: Array) -> Array:
        ratio = distance / self.reach
        unknown = self.most ** np.interp(ratio, UNTESTED, (0, 1)) * (ratio > UNTESTED[0])
        return self.usual * np.minimum(np.maximum(ratio**2, unknown), self.most)

    def at(self, z: Array) -> Array:
        return self.of_distance(nearest(np.atleast_2d(z), self.anchors)).reshape(z.shape[:-1])


@stored("held_out", 1, "actual predicted uncertainty weight rmse run_weight caution gaps remoteness")
@dataclass(frozen=True, eq=False)
class HeldOut:
    """For each validation row: its output, what a model that never saw it predicted, that model's
    `Predictor.uncertainty` there, and the row's weight. Of a large store, a sample and the rows missed worst.

    Attributes:
        rmse: the error to expect of the model, in which every row counts.
        run_weight: the mean weight of a group of related rows.
        caution: the factor by which intervals widen further, where the uncertainty is far above the held-out rows'.
    """

    actual: Array
    predicted: Array
    uncertainty: Array
    weight: Array
    rmse: float
    run_weight: float
    caution: float
    gaps: tuple[LevelGap, ...] = ()
    remoteness: Remoteness | None = None

    def in_user_units(self, origin: Array, mean: float, deviation: float) -> Self:
        """From standard rows to normalised inputs and the output's units."""
        return replace(
            self,
            actual=mean + deviation * self.actual,
            predicted=mean + deviation * self.predicted,
            rmse=deviation * self.rmse,
            gaps=tuple(LevelGap(g.column, g.levels + origin[g.column], deviation * g.size) for g in self.gaps),
            remoteness=self.remoteness and replace(self.remoteness, anchors=self.remoteness.anchors + origin),
        )

    @property
    def needs_inputs(self) -> bool:
        return bool(self.gaps or self.remoteness)

    def reach(self, z: Array, uncertainty: Array, level: float | None) -> Array:
        """Half the width of the interval at this level, or for None the error's deviation, at normalised inputs."""
        uncertainty = np.maximum(uncertainty, self.remoteness.at(z)) if self.remoteness else uncertainty
        if self.caution > 1:
            uncertainty = uncertainty * self.caution ** np.log10(uncertainty / self._unusual).clip(0, 1)
        reach = uncertainty * (self._deviation_factor if level is None else self._interval_factor(level))
        if not self.gaps:
            return reach
        normal = 1 if level is None else special.ndtri((1 + level) / 2)
        return np.sqrt(reach**2 + normal**2 * sum(gap.at(z) ** 2 for gap in self.gaps))

    @cached_property
    def _unusual(self) -> float:
        return float(np.quantile(self.uncertainty, 0.9))

    @cached_property
    def _scores(self) -> Array:
        return np.abs(self.actual - self.predicted) / self.uncertainty

    @cached_property
    def _deviation_factor(self) -> float:
        return float(np.sqrt(np.average(self._scores**2, weights=self.weight)))

    @cached_property
    def _ranked(self) -> tuple[Array, Array]:
        order = np.argsort(self._scores)
        return np.cumsum(self.weight[order]) / (self.weight.sum() + self.run_weight), self._scores[order]

    def _interval_factor(self, level: float) -> float:
        """The conformal quantile: a new run's error ranks among the held-out ones as one of them."""
        ranks, scores = self._ranked
        if level <= ranks[-1]:
            return float(np.interp(level, ranks, scores))
        # Too few rows for this level: extend the largest error along an exponential tail.
        return float(scores[-1] * np.log1p(-level) / np.log1p(-ranks[-1]))
