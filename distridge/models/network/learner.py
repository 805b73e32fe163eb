"""The mean of a few small networks. They suit kinks and shocks, and take any number of runs and gradients."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from distridge.models.learner import Convergence, Fitted, Map, squared_error
from distridge.models.network.layers import Evaluation
from distridge.numerics.arrays import Array
from distridge.numerics.neighbours import nearest
from distridge.numerics.predictor import Predictor
from distridge.numerics.state import stored
from distridge.numerics.symmetric import eigenpairs
from distridge.reductions.rows import Rows
from distridge.training.data import TrainingData
from distridge.training.groups import condensed, draws_like

# Networks are trained in teams, whose arrays stay in cache. A fold makes do with one.
TEAM, TEAMS, DEPTH = 3, 3, 3
STEPS_PER_ROOT_ROW, MIN_STEPS = 60, 300
# AdamW: the greatest step times the width, the share of the steps that lead up to it, and the weights' decay.
RATE, WARM_UP, DECAY = 1.2, 0.05, 0.04
GRADIENT_WEIGHT = 1.5
# Inputs are stretched by this power of C.
METRIC_POWER = 0.3
CHECKED_ROWS, MAX_ANCHORS = 2000, 500
REMOTENESS_POWER, MIN_SPACING = 0.8, 0.02


@stored("networks", 1, "weights biases metric anchors usual spacing floor")
@dataclass(frozen=True, eq=False)
class Networks(Predictor):
    """Their mean, of x @ metric. The uncertainty is their disagreement beside the `usual` one. Where runs are lacking
    they err alike, so it also grows with the distance from some runs, the `anchors`, over the `spacing` of those.
    The `floor` is what they miss of their own runs.
    """

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    metric: Array
    anchors: Array
    usual: float = 0.0
    spacing: float = 1.0
    floor: float = 0.0

    @property
    def width(self) -> int:
        return sum(bias.size for bias in self.biases) + self.weights[0][..., 0].size

    def describe(self) -> dict[str, Any]:
        return {"text": f"mean of {len(self.weights[0])} networks"}

    def _at(self, x: Array) -> Evaluation:
        return Evaluation(self.weights, self.biases, np.atleast_2d(x) @ self.metric)

    def predict(self, x: Array) -> Array:
        return self._at(x).values.mean(axis=0).reshape(x.shape[:-1])[()]

    def gradient(self, x: Array) -> Array:
        at = self._at(x)
        return (at.sensitivities(at.slopes())[0].mean(axis=0) @ self.metric.T).reshape(x.shape)

    def disagreement(self, x: Array) -> Array:
        return self._at(x).values[..., 0].std(axis=0, ddof=1)

    def uncertainty(self, x: Array) -> Array:
        remoteness = (0.2 + nearest(np.atleast_2d(x) @ self.metric, self.anchors) / self.spacing) ** REMOTENESS_POWER
        return np.hypot(np.hypot(self.disagreement(x), self.usual) * remoteness, self.floor).reshape(x.shape[:-1])[()]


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
        rows, anchors = rows[:CHECKED_ROWS], rows.x[:MAX_ANCHORS] @ metric
        networks, new = (
            Networks(tuple(layers[: DEPTH + 1]), tuple(layers[DEPTH + 1 :]), metric, anchors),
            draws_like(rows.x),
        )
        usual, spacing = np.median([networks.disagreement(new), nearest(new @ metric, anchors)], axis=1) + 1e-8
        error = squared_error(networks, rows)
        networks = replace(networks, usual=usual, spacing=max(spacing, MIN_SPACING), floor=error**0.5)
        return Fitted(networks, {}, [error], Convergence.CONVERGED)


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
