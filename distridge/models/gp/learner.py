"""The kinds of Gaussian process, and how each is learnt from the one before it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from distridge.errors import DistridgeError
from distridge.models.gp.kernels import Quadratic, Radial
from distridge.models.gp.last_layer import on_all_rows
from distridge.models.gp.likelihood import Learnt, Noise, Observations, Prior
from distridge.models.gp.parameters import AdditiveKernel, Bends, Fixed, Lengths, LowRank, MetricKernel, Part, Scales
from distridge.models.learner import Fitted, squared_error
from distridge.models.warps import Warp, warped_rows
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import Projected, in_tiles
from distridge.numerics.symmetric import eigenpairs
from distridge.reductions.rows import Rows
from distridge.subspace.eigenpairs import Eigenpairs, active_eigenpairs, signed_eigenpairs
from distridge.training.data import TrainingData
from distridge.training.groups import condensed
from distridge.training.sampling import subsample

KINDS = ("lengths", "additive", "eigenvectors", "sum", "low rank")
# Settings are learnt from at most this many values, or with gradients from about this many observations.
SETTINGS_ROWS, SETTINGS_OBSERVATIONS = 700, 420
# With more inputs, that sees the gradients along this many eigenvectors only, and so cannot warp the inputs.
MAX_WHOLE_GRADIENT, PROJECTED = 50, 15
MAX_OBSERVATIONS, MAX_INCOMPLETE = 4000, 0.3
RANK = 3
# A learnt low-rank metric needs this many observations for each of its parameters.
LOW_RANK_EVIDENCE = 1.5
# As a `dim`, this asks for the fewest eigenvectors that hold the share HELD of C's trace.
SUGGESTED, HELD, MAX_SUGGESTED = 0, 0.99, 8
# The prior's mean squared distance between two runs, in the metric, over 2.
SPAN = 0.25
# The usual and the greatest bend of a warp.
INPUT_BEND, OUTPUT_BEND = (0.2, 4.0), (0.6, 8.0)
# A learnt bend of a positive output above STRONG_BEND, and within this of its logarithm's, is taken for that.
STRONG_BEND, NEAR_LOGARITHM = 1.0, 0.6


class Stage(NamedTuple):
    prior: Prior
    learnt: Learnt


@dataclass(frozen=True)
class ProcessLearner:
    """One of the `KINDS`, in all inputs or along the leading `dim` eigenvectors. None leaves a setting to be learnt.

    `smoothing` is the values' noise variance over the process's, and `gradient_weight` the values' noise variance
    over the gradients'. `zero` is the user's 0 as a standard output, and `log_output` takes logarithms from it.
    """

    kind: str = "lengths"
    dim: int | None = None
    smoothing: float | None = None
    gradient_weight: float | None = None
    max_iterations: int = 200
    log_output: bool = False
    zero: float = np.inf
    chooses = True

    def prepared(self, data: TrainingData, lower: Callable[[Array], Array], zero: float) -> tuple[Self, TrainingData]:
        data.check_settings(self.dim, self.gradient_weight)
        if self.log_output and data.output_range[0] <= zero + 1e-15 * abs(zero):
            raise DistridgeError("log_output=True needs every value of the output to be above 0. Leave it out.")
        return replace(self, zero=zero), data

    def fit(self, data: TrainingData, warm: Fitted | None = None) -> Fitted:
        """It always starts cold: settings from all the rows would give the held-out ones away."""
        data = data.without_gradients if self.gradient_weight == 0 else data
        if self.dim is None:
            return self._fit_whole(data, self.kind)
        values, vectors = self.eigenpairs(data)
        dim = self.dim or min(int(np.searchsorted(np.cumsum(values), HELD * values.sum())) + 1, MAX_SUGGESTED)
        directions = vectors[:, :dim]
        fitted = self._fit_whole(data.along(directions), "lengths")
        settings = {**fitted.settings, "dim": dim}
        return replace(fitted, predictor=Projected(fitted.predictor, directions), settings=settings)

    def learn(self, data: TrainingData) -> int:
        """Learns the settings ahead of `fit`, and gives how many observations that will factor."""
        stages = self.stages(data)
        return 0 if self.dim is not None else stages.observations(stages.values(self.kind)).size

    def eigenpairs(self, data: TrainingData) -> Eigenpairs:
        """Of C, which without gradients comes from a process's own."""
        return active_eigenpairs(data) if data.gradients or data.companions else self.stages(data).eigenpairs

    def stages(self, data: TrainingData) -> "Stages":
        data = data.without_gradients if self.gradient_weight == 0 else data
        key = f"stages of {replace(self, kind='', dim=None)}"
        if key not in data.cache:
            data.cache[key] = Stages(self, data)
        return data.cache[key]

    def _fit_whole(self, data: TrainingData, kind: str) -> Fitted:
        stages = self.stages(data)
        prior, learnt = stages[kind]
        values, left_out = prior.values(learnt.parameters), None
        if not needs_centres(data):
            predictor = prior.posterior(stages.observations(values), learnt.parameters)
        else:
            predictor, left_out = on_all_rows(data, tuple(values[name] for name in prior.kernels), values)
        of_values, of_gradients = values["noise"].tolist()
        error = np.nan if data.is_fold else squared_error(predictor, data.sample)
        weight = self.gradient_weight or (of_values / of_gradients if data.gradients else 0.0)
        settings = {"smoothing": of_values if self.smoothing is None else self.smoothing, "gradient_weight": weight}
        return Fitted(predictor, settings, [error], learnt.status, left_out=left_out)


def needs_centres(data: TrainingData) -> bool:
    """Whether there are too many runs to condition on. A fold makes do with some of them."""
    runs = data.independent_rows * data.count / len(data.sample)
    return not data.is_fold and (runs > MAX_OBSERVATIONS or not data.is_in_memory)


def determines_a_metric(data: TrainingData, gradients: bool) -> bool:
    evidence, most = (
        (data.count * (1 + data.inputs), SETTINGS_OBSERVATIONS) if gradients else (data.count, SETTINGS_ROWS)
    )
    return min(evidence, most) >= LOW_RANK_EVIDENCE * RANK * data.inputs


class Stages:
    """The settings of each kind for some training data, learnt when they are first needed."""

    def __init__(self, learner: ProcessLearner, data: TrainingData) -> None:
        self.learner, self.data, self._learnt = learner, data, dict[str, Stage]()
        self.total = SPAN / data.input_deviation**2

    @cached_property
    def all_rows(self) -> Rows:
        """In a random order, with near twins as one, and with weights about 1 unless the noise is given."""
        rows = condensed(self.data.pilot if self.data.count <= 3 * MAX_OBSERVATIONS else self.data.sample)
        if rows.weight is None or self.learner.smoothing is not None:
            return rows
        return replace(rows, weight=rows.weight / rows.weight.mean())

    def _some(self, count: int) -> Rows:
        """Those with gradients come first."""
        rows = self.all_rows
        if len(rows) > count:
            is_rare = np.isin(rows.numbers, self.data.rare.numbers) if self.data.rare else np.zeros(len(rows), bool)
            rare = rows[is_rare][: count // 4]
            rows = Rows.join([subsample(rows[~is_rare], count - len(rare), self.data.seed), rare])
            rows = replace(rows, weight=None if self.data.pilot.weight is None else rows.weights / rows.weights.mean())
        return rows if rows.has_grad is None else rows[np.argsort(rows.grad_weights == 0, kind="stable")]

    @cached_property
    def _axes(self) -> Array:
        """Of the inputs that may have a derivative."""
        return np.eye(self.data.inputs)[:, ~self.data.without_derivative]

    def _leading(self, matrix: Array, count: int) -> Array:
        """Eigenvectors of C among those inputs. They need whole gradients: if few are, the most active axes."""
        matrix, rows = self._axes.T @ matrix @ self._axes, self.all_rows
        if rows.missing is not None and np.mean((rows.missing @ self._axes).any(axis=1)) > MAX_INCOMPLETE:
            return self._axes[:, np.argsort(-matrix.diagonal())[:count]]
        return self._axes @ eigenpairs(matrix)[1][:, :count]

    @cached_property
    def _pilot(self) -> Observations:
        inputs = self._axes.shape[1]
        if self.data.gradients is None:
            return Observations(self._some(SETTINGS_ROWS), 0, self._axes[:, :0])
        # Where conditioning on all the observations is costly anyway, the settings may cost more too.
        size = int(np.clip(len(self.all_rows) * (1 + inputs) // 8, SETTINGS_OBSERVATIONS, 2 * SETTINGS_OBSERVATIONS))
        rows = self._some(size // 3)
        directions = (
            self._axes if inputs <= MAX_WHOLE_GRADIENT else self._leading(self.data.gradients.matrix, PROJECTED)
        )
        budget = size - min(len(rows), size // 6)
        return Observations(
            rows, min(int(np.count_nonzero(rows.grad_weights)), budget // directions.shape[1]), directions
        )

    def observations(self, values: dict[str, Any]) -> Observations:
        """As many as can be afforded. Gradients lose their least active directions first, and then rows."""
        rows, inputs = self._some(MAX_OBSERVATIONS), self._axes.shape[1]
        sloped = 0 if rows.grad is None else int(np.count_nonzero(rows.grad_weights))
        room = MAX_OBSERVATIONS - len(rows)
        if sloped * inputs <= room:
            return Observations(rows, sloped, self._axes[:, : inputs * bool(sloped)])
        grad, kept = (
            np.asarray(warped_rows(rows, values.get("inputs"), values.get("output")).grad),
            max(room // sloped, min(inputs, 4)),
        )
        return Observations(rows, min(sloped, room // kept), self._leading(grad.T @ grad, kept))

    @cached_property
    def _estimate(self) -> tuple[Array, Array]:
        """C and the mean gradient."""
        if self.data.gradients and not self.data.without_derivative.any():
            return self.data.gradients.matrix, self.data.gradients.mean
        prior, learnt = self["additive"]
        first, x = prior.posterior(self._pilot, learnt.parameters), self._pilot.rows.x
        gradients = in_tiles(first.gradient, x, first.width)
        return gradients.T @ gradients / len(x), gradients.mean(axis=0)

    @cached_property
    def eigenpairs(self) -> Eigenpairs:
        values, vectors = signed_eigenpairs(*self._estimate)
        # Too few gradients leave C singular, and say of its null space only that it is less active than the rest.
        rank = min(len(self.all_rows), len(values))
        return Eigenpairs(np.maximum(values, values[rank - 1]), vectors)

    @cached_property
    def _ranges(self) -> Warp:
        return Warp.around(self.data.pilot.x)

    @cached_property
    def _input_bends(self) -> Bends | None:
        return Bends(self._ranges, *INPUT_BEND) if self._pilot.is_on_axes else None

    @cached_property
    def logarithm(self) -> Warp | None:
        """Of the output, if the user asks for it or the first warp comes near it. It extrapolates better than that."""
        (low, high), zero = self.data.output_range, self.learner.zero
        if low <= zero:
            return None
        logarithm = Warp.of_output(low, high, zero)
        if self.learner.log_output:
            return logarithm
        bend = self.values("lengths")["output"].bend[0]
        return logarithm if bend > STRONG_BEND and abs(bend - logarithm.bend[0]) < NEAR_LOGARITHM else None

    @property
    def _has_better_directions(self) -> bool:
        """Whether the learnt metric explains the values far better than the eigenvectors of a first model do."""
        if self.data.gradients or not determines_a_metric(self.data, gradients=False):
            return False
        return self["low rank"].learnt.cost < self["eigenvectors"].learnt.cost - RANK * self.data.inputs / 4

    def values(self, kind: str) -> dict[str, Any]:
        prior, learnt = self[kind]
        return prior.values(learnt.parameters)

    def __getitem__(self, kind: str) -> Stage:
        if kind not in self._learnt:
            kernels, start = self._plan(kind)
            output: Part | None = (
                None if kind == "unwarped" else Bends(Warp.of_output(*self.data.output_range), *OUTPUT_BEND)
            )
            if (self.learner.log_output or kind not in ("unwarped", "lengths")) and self.logarithm:
                output = Fixed(self.logarithm)
            noise = Noise(self.learner.smoothing, self.learner.gradient_weight)
            prior = Prior(kernels, noise, None if kind == "unwarped" else self._input_bends, output)
            self._learnt[kind] = Stage(prior, prior.learn(self._pilot, start, self.learner.max_iterations))
        return self._learnt[kind]

    def _plan(self, kind: str) -> tuple[dict[str, Part], dict[str, Array]]:
        """A kind's kernels, and where its search starts."""

        def after(earlier: str) -> dict[str, Array]:
            return dict(self[earlier].learnt.parameters)

        def by_input(guess: Array, spread: float = 1.0) -> Lengths:
            return Lengths(Scales(guess, self.total, spread))

        def additive(guess: Array, variance: float) -> AdditiveKernel:
            return AdditiveKernel.of(Scales(guess, variance, 1.0), self._ranges)

        guess = self.data.activity
        lengths: dict[str, Part] = {"lengths": MetricKernel(Radial, [by_input(guess, 1.5)], is_unit=True)}
        if kind in ("unwarped", "lengths"):
            # Warps have poor optima of their own, so they start from the best process without them.
            return lengths, {} if kind == "unwarped" else after("unwarped")
        if kind == "additive":
            parts: dict[str, Part] = {
                "additive": additive(guess, 0.3),
                "quadratic": MetricKernel(Quadratic, [by_input(guess)], 0.1),
            }
            return lengths | parts, after("lengths")

        (values, vectors), diagonal = self.eigenpairs, self._estimate[0].diagonal()
        warps = {name: value for name, value in after("lengths").items() if name in ("inputs", "output")}
        if kind == "low rank":
            shape, deviation = (len(values), min(RANK, len(values))), (self.total / len(values)) ** 0.5
            sizes = np.sqrt(values[: shape[1]]) + 1e-300
            root = vectors[:, : shape[1]] * np.sqrt(self.total * sizes / sizes.sum()) / deviation
            start = np.concatenate([[0, 0, -0.8], np.zeros(len(values) + 1), root.ravel()])
            metric: list[Part] = [by_input(guess), LowRank(shape, deviation)]
            return {"low rank": MetricKernel(Radial, metric, is_unit=True)}, warps | {"low rank": start}
        turned = Lengths(Scales(values, self.total, 0.5), vectors)
        active: dict[str, Part] = {"active": MetricKernel(Radial, [turned], is_unit=True)}
        if kind == "eigenvectors":
            return active, warps
        rest: dict[str, Part] = {
            "inputs' axes": MetricKernel(Radial, [by_input(diagonal)], 0.05),
            "additive": additive(diagonal, 0.05),
            "quadratic": MetricKernel(Quadratic, [turned], 0.1),
        }
        if self._has_better_directions:
            return dict(self["low rank"].prior.kernels) | rest, after("low rank")
        return active | rest, after("eigenvectors")
