"""The kinds of process that an emulator tries, and the rows that they learn from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from distridge.models.categories import Encoding
from distridge.models.gp.kernels import Quadratic, Radial
from distridge.models.gp.likelihood import Observations, Parameters
from distridge.models.gp.parameters import AdditiveKernel, Lengths, LowRank, MetricKernel, Part, Scales
from distridge.models.warps import Warp
from distridge.numerics.arrays import Array
from distridge.numerics.symmetric import eigenpairs
from distridge.reductions.rows import Rows

# The most values, and derivatives, that settings are learnt from, and that the process is conditioned on.
SETTINGS_SIZE, FULL_SIZE = (500, 300), (1500, 900)
MIN_SLOPED = 8
# The prior's sum of inverse squared lengths, and how far the logarithm of each strays. So few inputs may matter.
SPAN, SPREAD = 1.5, 2.0
RANKS = (1, 2, 3, 5)
# Directions are learnt only while their entries are at most this share of the runs.
MAX_ENTRY_SHARE = 0.85
SUM_COST = 3.0
# A direction along which the gradients have less than this share of their largest variance is inert.
INERT = 1e-9
# Derivatives are observed along this many of those too, which tells the process so.
INERT_OBSERVED = 2


@dataclass(frozen=True, eq=False)
class Training:
    """Encoded rows, the most important first, with the outputs (f − centre) / spread."""

    rows: Rows
    centre: float
    spread: float

    @classmethod
    def of(cls, rows: Rows, encoding: Encoding | None, hope: float) -> Self:
        """`hope` is how far down the gradients the output is expected to go on falling."""
        rows, centre = rows[: FULL_SIZE[0]], float(rows.f[: FULL_SIZE[0]].mean())
        # A single run has only its gradient to give a scale.
        slope = 0.0 if rows.grad is None else float(np.linalg.norm(rows.grad, axis=1).mean())
        spread = max(float(rows.f.std()), slope / len(rows)) or abs(centre) or 1.0
        centre -= hope * slope / len(rows) ** 0.5
        rows = replace(rows, f=(rows.f - centre) / spread)
        if rows.grad is not None:
            rows = replace(rows, grad=rows.grad / spread)[np.argsort(rows.grad_weights == 0, kind="stable")]
        return cls(rows if encoding is None else encoding.of_rows(rows), centre, spread)

    @property
    def inputs(self) -> int:
        return self.rows.x.shape[1]

    @cached_property
    def sloped(self) -> int:
        return 0 if self.rows.grad is None else int(np.count_nonzero(self.rows.grad_weights))

    @cached_property
    def ranges(self) -> Warp:
        return Warp.around(np.vstack([self.rows.x, np.outer([-1, 1], np.ones(self.inputs))]))

    @cached_property
    def activity(self) -> Array:
        """C of the gradients, the longer half cut to the median length so that they do not hide the rest."""
        grad = np.asarray(self.rows.grad)[: self.sloped]
        sizes = np.linalg.norm(grad, axis=1, keepdims=True)
        grad = grad / np.maximum(sizes, np.median(sizes) + 1e-300)
        return grad.T @ grad / len(grad)

    @cached_property
    def has_derivative(self) -> Array:
        return np.broadcast_to(self.rows.known.any(axis=0), self.inputs)

    @cached_property
    def spectrum(self) -> tuple[Array, Array, Array]:
        """The eigenpairs of the `activity`, in which an input without a derivative is an active axis, and the
        directions along which derivatives are observed.
        """
        matrix, has = self.activity, self.has_derivative
        values, vectors = np.full(self.inputs, matrix.diagonal().max()), np.eye(self.inputs)
        values[has], vectors[np.ix_(has, has)] = eigenpairs(matrix[np.ix_(has, has)])
        rank = int(np.count_nonzero(values[has] > INERT * values.max()))
        # Too few gradients say of the other directions only that they are less active.
        floor = values[has][rank - 1] / 10 if rank == self.sloped else 0.0
        return np.maximum(values, floor), vectors, vectors[:, has][:, : rank + INERT_OBSERVED]

    def observations(self, rows: int, derivatives: int) -> Observations:
        """Gradients are seen at fewer rows before they are seen along fewer directions."""
        if not self.sloped:
            return Observations(self.rows[:rows], 0, np.empty((self.inputs, 0)))
        directions = self.spectrum[2]
        sloped = min(self.sloped, rows, max(derivatives // directions.shape[1], MIN_SLOPED))
        return Observations(self.rows[:rows], sloped, directions[:, : derivatives // sloped])


@dataclass(frozen=True, eq=False)
class Kind:
    """A process's kernels, and the `rank` of the directions that it learns from values.

    `extra_cost` stands for the overfitting that its likelihood does not show.
    """

    kernels: dict[str, Part]
    rank: int = 0
    extra_cost: float = 0.0

    def start_along(self, gradients: Array) -> Parameters:
        """Its directions begin as the leading ones of these gradients (N, m)."""
        (values, vectors), count = eigenpairs(gradients.T @ gradients), gradients.shape[1]
        sizes = np.sqrt(values[: self.rank] / (values[0] + 1e-300)) + 0.05
        root = vectors[:, : self.rank] * np.sqrt(count * sizes / sizes.sum()) / 2
        return {"main": np.append(np.zeros(self.kernels["main"].count - root.size), root)}


def kinds_for(training: Training) -> dict[str, Kind]:
    count, equal = training.inputs, np.ones(training.inputs)
    if training.sloped:
        (values, vectors, _), diagonal = training.spectrum, training.activity.diagonal()
        by_input = Scales(np.where(training.has_derivative, diagonal, diagonal.max()), SPAN, 1.0)
        return {
            "sloped axes": Kind(_radial(Lengths(by_input))),
            "eigenvectors": Kind(_radial(Lengths(Scales(values, SPAN, 0.7), vectors))),
        }
    axes = _radial(Lengths(Scales(equal, SPAN, SPREAD)))
    rest: dict[str, Part] = {
        "additive": AdditiveKernel.of(Scales(equal, 0.5, 1.0), training.ranges),
        "quadratic": MetricKernel(Quadratic, [Lengths(Scales(equal, SPAN / 3, 1.0))], 0.3),
    }
    kinds = {"axes": Kind(axes), "sum": Kind(axes | rest, extra_cost=SUM_COST)}
    rows = min(len(training.rows), SETTINGS_SIZE[0])
    for rank in RANKS:
        if rank <= count and rank * count <= MAX_ENTRY_SHARE * rows:
            ridge = _radial(Lengths(Scales(equal, 0.03 * SPAN, 0.5)), LowRank((count, rank), (SPAN / count) ** 0.5))
            ridge["additive"] = AdditiveKernel.of(Scales(equal, 0.02, 0.3), training.ranges)
            # Akaike's criterion, with the correction for few rows of Hurvich and Tsai.
            entries = (count - (rank - 1) / 2) * rank
            kinds[f"rank {rank}"] = Kind(ridge, rank, entries * rows / (rows - entries))
    return kinds


def _radial(*metrics: Part) -> dict[str, Part]:
    return {"main": MetricKernel(Radial, metrics, is_unit=True)}
