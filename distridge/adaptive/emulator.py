"""A Gaussian process that follows a campaign: several kinds compete, and each starts from where it last was."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from distridge.adaptive.posterior import OutputScale, Posterior
from distridge.errors import DistridgeError
from distridge.models.categories import Encoding
from distridge.models.gp.kernels import Quadratic, Radial
from distridge.models.gp.likelihood import CONSTANT, Learnt, Noise, Observations, Parameters, Prior
from distridge.models.gp.parameters import AdditiveKernel, Bends, Lengths, LowRank, MetricKernel, Part, Scales
from distridge.models.gp.posterior import GaussianProcess
from distridge.models.warps import Warp
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace
from distridge.numerics.symmetric import eigenpairs
from distridge.reductions.rows import Rows

MAX_INPUTS = 2000
# The most values, and derivatives, that settings are learnt from, and that the process is conditioned on.
SETTINGS_ROWS, SETTINGS_DERIVATIVES = 500, 300
MAX_ROWS, MAX_DERIVATIVES = 1500, 900
# The prior's sum of inverse squared lengths, and how far the logarithm of each strays.
SPAN, SPREAD = 1.5, 2.0
OUTPUT_BEND = (0.6, 6.0)
WARM_ITERATIONS, COLD_ITERATIONS = 40, 100
# Each kind also starts cold whenever the rows have grown by this factor, in case it is in a poor optimum.
RESTART_GROWTH = 1.3
# A kind whose cost is this far above the best one's waits for the next cold start.
OUT_OF_THE_RUNNING = 25.0
RANKS = (1, 2, 3, 5)
# The cost of one entry of a learnt direction, which the fit's own cost does not show.
ENTRY_COST = 1.0
# A direction along which the gradients have less than this share of their largest variance is inert.
INERT = 1e-9


@dataclass(frozen=True, eq=False)
class Training:
    """Standardised and encoded rows, the most important first."""

    rows: Rows
    ranges: Warp

    @property
    def inputs(self) -> int:
        return self.rows.x.shape[1]

    @cached_property
    def sloped(self) -> int:
        return 0 if self.rows.grad is None else int(np.count_nonzero(self.rows.grad_weights))

    @cached_property
    def activity(self) -> Array:
        """C of the gradients at nearly equal lengths, so that the steep ones do not hide the rest."""
        grad = np.asarray(self.rows.grad)[: self.sloped]
        sizes = np.linalg.norm(grad, axis=1, keepdims=True)
        grad = grad / np.maximum(sizes, np.median(sizes) + 1e-300)
        return grad.T @ grad / len(grad)

    @cached_property
    def has_derivative(self) -> Array:
        return np.broadcast_to(self.rows.known, self.rows.x.shape).any(axis=0)

    def observations(self, directions: Array | None, rows: int, derivatives: int) -> Observations:
        """Gradients are seen at fewer rows before they are seen along fewer of the `directions`."""
        if directions is None or not directions.shape[1]:
            return Observations(self.rows[:rows], 0, np.empty((self.inputs, 0)))
        sloped = min(self.sloped, rows, max(derivatives // directions.shape[1], 8))
        return Observations(self.rows[:rows], sloped, directions[:, : derivatives // sloped])


@dataclass(frozen=True, eq=False)
class Kind:
    """A process's kernels, the `directions` along which it sees gradients, and where its cold search starts."""

    kernels: dict[str, Part]
    directions: Array | None = None
    start: Parameters = field(default_factory=dict)
    extra_cost: float = 0.0


class Emulator:
    """Of one output. It learns which inputs, or which directions, matter."""

    def __init__(self, inputs: InputSpace, seed: int = 0) -> None:
        if len(inputs) > MAX_INPUTS:
            raise DistridgeError(
                f"A goal takes at most {MAX_INPUTS:,} inputs, got {len(inputs):,}. Find the ones that matter with "
                "active_subspace, and declare the others Fixed."
            )
        self.encoding = _encoding(inputs)
        self.learnt: dict[str, Learnt] = {}
        self.costs: dict[str, float] = {}
        self._restarted_at = 0
        self._generator = np.random.default_rng(seed)

    def update(self, rows: Rows, priority: Array | None = None, *, learn: bool = True) -> Posterior:
        """From rows with normalised inputs and physical outputs. Where there are too many, those of the highest
        `priority` (N,) count, by default the latest. `learn=False` keeps the last settings, which is far quicker.
        """
        order = np.arange(len(rows))[::-1] if priority is None else np.argsort(-priority, kind="stable")
        rows = rows[order[:MAX_ROWS]]
        centre, spread = _standard(rows)
        grad = None if rows.grad is None else rows.grad / spread
        rows = replace(rows, f=(rows.f - centre) / spread, grad=grad)
        if grad is not None:
            rows = rows[np.argsort(rows.grad_weights == 0, kind="stable")]
        rows = rows if self.encoding is None else self.encoding.of_rows(rows)
        training = Training(rows, Warp.around(np.vstack([rows.x, np.outer([-1, 1], np.ones(rows.x.shape[1]))])))
        if learn or self.names(training)[0] not in self.learnt:
            self._learn(training)
        name = min(self.costs, key=self.costs.__getitem__)
        return self._posterior(name, training, centre, spread)

    def names(self, training: Training) -> list[str]:
        if training.sloped:
            return ["sloped axes", "eigenvectors"]
        # A direction needs more runs than it has entries.
        ranks = [
            rank for rank in RANKS if rank <= training.inputs and rank * training.inputs <= 1.5 * len(training.rows)
        ]
        return ["axes", "sum", *(f"rank {rank}" for rank in ranks)]

    def kind(self, name: str, training: Training) -> Kind:
        count = training.inputs
        equal = Scales(np.ones(count), SPAN, SPREAD)
        if name == "axes":
            return Kind({"main": MetricKernel(Radial, [Lengths(equal)], is_unit=True)})
        if name == "sum":
            kernels: dict[str, Part] = {
                "main": MetricKernel(Radial, [Lengths(equal)], is_unit=True),
                "additive": AdditiveKernel.of(Scales(np.ones(count), 0.5, 1.0), training.ranges),
                "quadratic": MetricKernel(Quadratic, [Lengths(Scales(np.ones(count), SPAN / 3, 1.0))], 0.3),
            }
            return Kind(kernels, extra_cost=3.0)
        if name.startswith("rank"):
            return self._low_rank(int(name.split()[1]), training)
        return _with_gradients(name, training)

    def _low_rank(self, rank: int, training: Training) -> Kind:
        count = training.inputs
        deviation = (SPAN / count) ** 0.5
        rest = Lengths(Scales(np.ones(count), 0.03 * SPAN, 0.5))
        kernel = MetricKernel(Radial, [rest, LowRank((count, rank), deviation)], is_unit=True)
        return Kind({"main": kernel}, extra_cost=ENTRY_COST * (count - (rank - 1) / 2) * rank)

    def _cold_start(self, name: str, training: Training, leader: str | None) -> Parameters:
        """Learnt directions begin as the leading ones of the best process so far."""
        if not name.startswith("rank") or leader is None:
            return {}
        rank, count = int(name.split()[1]), training.inputs
        process = self._posterior(leader, training, 0, 1).process
        gradients = process.gradient(training.rows.x[:SETTINGS_ROWS])
        values, vectors = eigenpairs(gradients.T @ gradients)
        sizes = np.sqrt(values[:rank] / (values[0] + 1e-300)) + 0.05
        root = vectors[:, :rank] * np.sqrt(count * sizes / sizes.sum()) / 2
        return {"main": np.concatenate([np.zeros(4 + count), root.ravel()])}

    def _prior(self, kind: Kind, training: Training) -> Prior:
        f = training.rows.f
        return Prior(kind.kernels, Noise(), None, Bends(Warp.of_output(f.min(), f.max()), *OUTPUT_BEND))

    def _learn(self, training: Training) -> None:
        restarts = len(training.rows) >= RESTART_GROWTH * self._restarted_at
        self._restarted_at = len(training.rows) if restarts else self._restarted_at
        before, least, self.costs = self.costs, min(self.costs.values(), default=0.0), {}
        for name in self.names(training):
            is_cold = restarts or name not in self.learnt
            if not is_cold and before.get(name, np.inf) > least + OUT_OF_THE_RUNNING:
                continue
            kind = self.kind(name, training)
            prior = self._prior(kind, training)
            observations = training.observations(kind.directions, SETTINGS_ROWS, SETTINGS_DERIVATIVES)
            fits = []
            if name in self.learnt:
                fits.append(prior.learn(observations, self.learnt[name].parameters, WARM_ITERATIONS))
            if is_cold or not np.isfinite(fits[0].cost):
                leader = min(self.costs, key=self.costs.__getitem__, default=None)
                fits.append(prior.learn(observations, self._cold_start(name, training, leader), COLD_ITERATIONS))
            self.learnt[name] = min(fits, key=lambda fit: fit.cost)
            self.costs[name] = self.learnt[name].cost + kind.extra_cost

    def _posterior(self, name: str, training: Training, centre: float, spread: float) -> Posterior:
        kind = self.kind(name, training)
        values = self._prior(kind, training).values(self.learnt[name].parameters)
        observations = training.observations(kind.directions, MAX_ROWS, MAX_DERIVATIVES)
        sites, observed, _ = observations.warped(None, values["output"])
        kernels = tuple(values[part] for part in kind.kernels)
        process = GaussianProcess.conditioned(
            kernels, CONSTANT, sites, observed, observations.noise(values["noise"]), consulted=MAX_ROWS
        )
        scale = OutputScale(centre, spread, values["output"])
        return Posterior(process, scale, self.encoding, process.factor, training.rows.x[:0], name)


def _with_gradients(name: str, training: Training) -> Kind:
    """Both kinds see the same derivatives, so that their costs compare."""
    matrix, has = training.activity, training.has_derivative
    values, vectors = np.full(training.inputs, matrix.diagonal().max()), np.eye(training.inputs)
    values[has], vectors[np.ix_(has, has)] = eigenpairs(matrix[np.ix_(has, has)])
    rank = int(np.count_nonzero(values[has] > INERT * values.max()))
    directions = vectors[:, has][:, : rank + 2]
    # Too few gradients say of the other directions only that they are less active.
    floor = values[has][rank - 1] / 10 if rank == training.sloped else 0.0
    if name == "eigenvectors":
        metric = Lengths(Scales(np.maximum(values, floor), SPAN, 0.7), vectors)
    else:
        metric = Lengths(Scales(np.where(has, matrix.diagonal(), matrix.diagonal().max()), SPAN, 1.0))
    return Kind({"main": MetricKernel(Radial, [metric], is_unit=True)}, directions)


def _standard(rows: Rows) -> tuple[float, float]:
    """The output's centre and spread. One run has only its gradient to give a scale."""
    slope = 0.0 if rows.grad is None else float(np.linalg.norm(rows.grad, axis=1).mean())
    centre = float(rows.f.mean())
    return centre, max(float(rows.f.std()), slope / len(rows)) or abs(centre) or 1.0


def _encoding(inputs: InputSpace) -> Encoding | None:
    columns = np.flatnonzero(inputs.categorical).tolist()
    if not columns:
        return None
    counts = [len(inputs.labels[column] or ()) for column in columns]
    positions = [(np.arange(n) - inputs.centre[c]) * inputs.gain[c] for c, n in zip(columns, counts, strict=True)]
    return Encoding(tuple(columns), tuple(positions), np.concatenate([np.full(n, 1 / n) for n in counts]))
