"""Smooth limits that keep a search to what dependent inputs can do together."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from distridge.analysis.bounds import Box
from distridge.analysis.search import MARGIN, Term
from distridge.analysis.within_data import term
from distridge.numerics.arrays import Array
from distridge.numerics.law import Copula, ShareGroup
from distridge.numerics.marginals import SCORES
from distridge.numerics.space import InputSpace

# The end of a bounded input has an infinite score. It gets that of this much probability, and so stays within reach.
END_PROBABILITY = 0.005
# The sum of shares is measured in this unit, and so is kept far more closely than other limits.
SUM_UNIT = 0.01
SWEEPS = 20


@dataclass(frozen=True, eq=False)
class ScoreDistance:
    """The squared Mahalanobis distance of correlated inputs' normal scores, in the place of a profile.

    A level of a discrete input stands for an interval of scores, of which the nearest counts.
    """

    copula: Copula
    is_bounded: Array

    @property
    def width(self) -> int:
        return len(self.copula.columns)

    @cached_property
    def _precision(self) -> Array:
        return np.linalg.inv(self.copula.correlation)

    @cached_property
    def _curves(self) -> dict[int, tuple[Array, Array]]:
        """For each continuous input, rising values and their scores."""
        marginals, curves = self.copula.marginals, {}
        for column in np.flatnonzero(~marginals.is_discrete).tolist():
            below, above = END_PROBABILITY * self.is_bounded[:, column]
            values = marginals.offset[column] + marginals.scale[column] * marginals.tables[marginals.kind[column]]
            scores = special.ndtri(below + (1 - below - above) * special.ndtr(SCORES))
            distinct = np.unique(values.round(7), return_index=True)[1]
            curves[column] = values[distinct], scores[distinct]
        return curves

    def _scores(self, z: Array) -> tuple[Array, Array]:
        """And their slopes."""
        marginals, (scores, slopes) = self.copula.marginals, np.zeros((2, *z.shape))
        for column, (values, own) in self._curves.items():
            cell = (np.searchsorted(values, z[:, column]) - 1).clip(0, len(values) - 2)
            slopes[:, column] = (own[cell + 1] - own[cell]) / (values[cell + 1] - values[cell])
            scores[:, column] = own[cell] + slopes[:, column] * (z[:, column] - values[cell])
        if len(discrete := np.flatnonzero(marginals.is_discrete)):
            cells = special.ndtri(marginals[discrete].cells(z[:, discrete])).clip(*SCORES[[0, -1]])
            for place in np.tile(np.arange(len(discrete)), SWEEPS if len(discrete) > 1 else 1):
                column = discrete[place]
                best = scores[:, column] - scores @ self._precision[column] / self._precision[column, column]
                scores[:, column] = best.clip(*cells[:, :, place])
        return scores, slopes

    def predict(self, z: Array) -> Array:
        scores = self._scores(np.atleast_2d(z))[0]
        return np.vecdot(scores @ self._precision, scores).reshape(z.shape[:-1])

    def gradient(self, z: Array) -> Array:
        scores, slopes = self._scores(np.atleast_2d(z))
        return (2 * scores @ self._precision * slopes).reshape(z.shape)


@dataclass(frozen=True, eq=False)
class ShareSum:
    """The sum of the inputs of `space`, in the place of a profile."""

    space: InputSpace
    width = 1

    def predict(self, z: Array) -> Array:
        return self.space.denormalize(z).sum(axis=-1)

    def gradient(self, z: Array) -> Array:
        return self.space.stretch(self.space.denormalize(z))


def _axes(box: Box, columns: Array) -> Array:
    return (np.arange(len(box.inputs))[:, None] == columns).astype(float)


def correlation_term(box: Box, copula: Copula, region: float) -> Term:
    """Positive outside the ellipsoid of scores that has the probability `region`."""
    is_bounded = np.isfinite(box.inputs.warp(np.array([box.inputs.low, box.inputs.high])))[:, copula.columns]
    level = float(special.chdtri(len(copula.columns), 1 - region))
    return term(box.inputs, box.ends, _axes(box, copula.columns), ScoreDistance(copula, is_bounded), level, level)


def sum_terms(box: Box, shares: ShareGroup) -> Iterator[Term]:
    if np.ptp(box.ends[:, shares.columns], axis=0).any():
        for unit in (-SUM_UNIT, SUM_UNIT):
            axes, level = _axes(box, shares.columns), 1 + 2 * MARGIN * unit
            yield term(box.inputs, box.ends, axes, ShareSum(shares.space), level, unit)


def with_whole_shares(box: Box, t: Array) -> Array:
    """Points (N, m) of the cube, with each group of shares shifted as one until it sums to 1."""
    t = t.copy()
    for group in map(list, box.inputs.shares):
        (low, high), is_log = box.inputs.warp(box.ends)[:, group], box.inputs.logarithmic[group]
        own, shift = t[:, group], np.zeros((len(t), 1))
        for step in 0.5 ** np.arange(30):
            x = low + (high - low) * ((own + shift).clip(-1, 1) + 1) / 2
            shift += step * np.sign(1 - np.exp(x, out=x, where=is_log).sum(axis=1, keepdims=True))
        t[:, group] = (own + shift).clip(-1, 1)
    return t
