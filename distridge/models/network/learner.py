"""The mean of a few small networks. They suit kinks and shocks, and take any number of runs and gradients."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from distridge.models.learner import Convergence, Fitted, Map
from distridge.models.network.layers import Evaluation
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import Predictor, in_tiles, predicted
from distridge.numerics.state import stored
from distridge.numerics.symmetric import eigenpairs
from distridge.reductions.rows import Rows
from distridge.training.data import TrainingData
from distridge.training.groups import condensed

# Networks are trained in teams, whose arrays stay in cache. A fold makes do with one.
TEAM, TEAMS, DEPTH = 3, 3, 3
STEPS_PER_ROOT_ROW, MIN_STEPS = 60, 300
# AdamW: the greatest step times the width, the share of the steps that lead up to it, and the weights' decay.
RATE, WARM_UP, DECAY = 1.2, 0.05, 0.04
GRADIENT_WEIGHT = 1.5
# Inputs are stretched by this power of C.
METRIC_POWER = 0.3
CHECKED_ROWS = 2000


@stored("networks", 1, "weights biases floor")
@dataclass(frozen=True, eq=False)
class Networks(Predictor):
    """Their mean. Their disagreement is the uncertainty, which is never below the `floor`."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    floor: float

    @property
    def width(self) -> int:
        return sum(bias.size for bias in self.biases) + self.weights[0][..., 0].size

    def describe(self) -> dict[str, Any]:
        return {"text": f"mean of {len(self.weights[0])} networks"}

    def each(self, x: Array) -> Array:
        """(N, networks)."""
        return Evaluation(self.weights, self.biases, np.atleast_2d(x)).values[..., 0].T

    def predict(self, x: Array) -> Array:
        return self.each(x).mean(axis=1).reshape(x.shape[:-1])[()]

    def gradient(self, x: Array) -> Array:
        at = Evaluation(self.weights, self.biases, np.atleast_2d(x))
        return at.sensitivities(at.slopes())[0].mean(axis=0).reshape(x.shape)

    def uncertainty(self, x: Array) -> Array:
        return np.sqrt(self.each(x).var(axis=1, ddof=1) + self.floor**2).reshape(x.shape[:-1])[()]


@dataclass(frozen=True)
class NetworkLearner:
    """`each` trains the teams."""

    gradients: bool = True
    each: Map = map
    chooses = True

    def prepared(self, data: TrainingData, *_: Any) -> tuple[Self, TrainingData]:
        return self, data

    def fit(self, data: TrainingData, warm: Fitted | None = None) -> Fitted:
        data = data if self.gradients else data.without_gradients
        rows, metric = condensed(data.pilot), _metric(data)
        lesson = _Lesson.of(rows, metric, GRADIENT_WEIGHT * data.input_deviation**2)
        teams = [lesson.taught(data.seed)] if data.is_fold else self.each(lesson.taught, data.seed + np.arange(TEAMS))
        layers = [np.concatenate(layer, dtype=float) for layer in zip(*teams, strict=True)]
        networks = Networks((metric @ layers[0], *layers[1 : DEPTH + 1]), tuple(layers[DEPTH + 1 :]), 0.0)
        rows = rows[:CHECKED_ROWS]
        misses = (in_tiles(networks.each, rows.x, networks.width) - rows.f[:, None]) ** 2
        networks = replace(networks, floor=float(np.average(misses.mean(axis=1), weights=rows.weight)) ** 0.5 + 1e-8)
        error = np.average((rows.f - predicted(networks, rows.x)) ** 2, weights=rows.weight)
        return Fitted(networks, {}, [float(error)], Convergence.CONVERGED)


def _metric(data: TrainingData) -> Array:
    """(m, m): to inputs of about unit variance, which are longer along the active directions."""
    varies = data.deviation > 0
    if data.gradients is None:
        return np.diag(varies / data.input_deviation)
    values, vectors = eigenpairs(data.gradients.matrix + np.diag(data.without_derivative * data.activity))
    sizes = (values / (values[0] + 1e-300) + 1e-6) ** METRIC_POWER
    return varies[:, None] * (vectors * sizes) @ vectors.T / (np.sqrt(np.mean(sizes**2)) * data.input_deviation)


class _Lesson(NamedTuple):
    """Rows in single precision, which halves the time. The loss weighs their values and derivatives."""

    metric: Array
    x: Array
    f: Array
    value_weight: Array
    grad: Array
    grad_weight: Array

    @classmethod
    def of(cls, rows: Rows, metric: Array, gradient_weight: float) -> Self:
        weight = rows.weights[:, None] / rows.weights.mean()
        grad = np.empty((len(rows), 0)) if rows.grad is None else rows.grad
        arrays = metric, rows.x @ metric, rows.f[:, None], weight, grad, gradient_weight * weight * rows.known
        return cls(*(array.astype(np.float32) for array in arrays))

    def taught(self, seed: int) -> list[Array]:
        """A team's weights and then its biases."""
        count, generator = len(self.x), np.random.default_rng(seed)
        width, batch = (32, 128) if count < 300 else (48, 128) if count < 5000 else (64, 256)
        shapes = [(TEAM, *pair) for pair in pairwise([len(self.metric), *[width] * DEPTH, 1])]
        shapes += [(TEAM, 1, outputs) for *_, outputs in shapes]
        ends = np.cumsum(np.prod(shapes, axis=1))
        parameters = generator.uniform(-1, 1, ends[-1]).astype(np.float32)
        layers = [part.reshape(shape) for part, shape in zip(np.split(parameters, ends[:-1]), shapes, strict=True)]
        for weight, bias in zip(layers, layers[DEPTH + 1 :], strict=False):
            weight *= weight.shape[1] ** -0.5
            bias *= width**-0.5
        steps = max(MIN_STEPS, int(STEPS_PER_ROOT_ROW * count**0.5))
        mean, square = np.zeros((2, len(parameters)), np.float32)
        for step in range(1, steps + 1):
            chosen = slice(None) if count <= batch else generator.integers(count, size=(TEAM, batch))
            slope = np.concatenate(self.derivatives(layers, chosen), axis=None)
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope * slope - square)
            rate = RATE / width * min(step / steps / WARM_UP, (1 - step / steps) / (1 - WARM_UP))
            parameters *= 1 - rate * DECAY
            parameters -= rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step) * mean / (np.sqrt(square) + 1e-6)
        return layers

    def derivatives(self, layers: list[Array], chosen: Any) -> list[Array]:
        """Of the loss on the `chosen` rows."""
        at = Evaluation(layers[: DEPTH + 1], layers[DEPTH + 1 :], self.x[chosen])
        slopes, by_gradients = at.slopes(), None
        if self.grad.size:
            sensitivities = at.sensitivities(slopes)
            missed = (sensitivities[0] @ self.metric.T - self.grad[chosen]) * self.grad_weight[chosen]
            by_gradients = missed @ self.metric, sensitivities
        return at.pullback(slopes, (at.values - self.f[chosen]) * self.value_weight[chosen], by_gradients)
