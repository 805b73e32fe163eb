"""From parameters to kernels. Every parameter has a standard normal prior, so 0 is both the start and the default.

A part gives its value together with the map from derivatives in that value to those in its parameters.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Protocol, Self

import numpy as np

from distridge.models.gp.kernels import Additive, Quadratic, Radial
from distridge.models.warps import Warp
from distridge.numerics.arrays import Array

Chain = Callable[[Any], Array]

# Prior deviations of logarithms: of a kernel's variance, of a metric's size, and of the power of a guess.
AMPLITUDE, SIZE, POWER = 4.0, 2.5, 0.4
DEGREES = 5


class Part(Protocol):
    @property
    def count(self) -> int: ...

    def at(self, parameters: Array) -> tuple[Any, Chain]: ...


def cut(parameters: Array, parts: Sequence[Part]) -> list[Array]:
    return [parameters[start:stop] for start, stop in pairwise(accumulate((p.count for p in parts), initial=0))]


@dataclass(frozen=True, eq=False)
class Fixed:
    value: Any
    count: int = 0

    def at(self, parameters: Array) -> tuple[Any, Chain]:
        return self.value, lambda _: parameters


@dataclass(frozen=True, eq=False)
class Scales:
    """Positive numbers that sum to about `total`. They follow a learnt power of a `guess`, from which each one's
    logarithm strays by about `spread`.
    """

    guess: Array
    total: float
    spread: float

    @property
    def count(self) -> int:
        return 2 + len(self.guess)

    @cached_property
    def _logarithms(self) -> tuple[Array, Array]:
        """Where they start, and what they change by with the power."""
        relative = self.guess / max(self.guess.max(), 1e-300) + 1e-6
        logarithms = np.log(relative)
        start = np.log(self.total * np.sqrt(relative) / np.sqrt(relative).sum())
        return start, POWER * (logarithms - np.average(logarithms, weights=np.sqrt(relative)))

    def at(self, parameters: Array) -> tuple[Array, Chain]:
        start, powered = self._logarithms
        scales = np.exp(
            np.minimum(start + SIZE * parameters[0] + powered * parameters[1] + self.spread * parameters[2:], 20)
        )

        def chain(by_scales: Array) -> Array:
            by_logarithms = by_scales * scales
            return np.append([SIZE * by_logarithms.sum(), powered @ by_logarithms], self.spread * by_logarithms)

        return scales, chain


@dataclass(frozen=True, eq=False)
class Lengths:
    """A metric with a length along each of the `vectors` (m, m), or for None along each input."""

    scales: Scales
    vectors: Array | None = None

    @property
    def count(self) -> int:
        return self.scales.count

    def at(self, parameters: Array) -> tuple[Array, Chain]:
        (scales, chain), vectors = self.scales.at(parameters), self.vectors
        if vectors is None:
            return np.diag(scales), lambda by_metric: chain(by_metric.diagonal())
        return vectors * scales @ vectors.T, lambda by_metric: chain(
            np.einsum("ij,ij->j", by_metric @ vectors, vectors)
        )


@dataclass(frozen=True, eq=False)
class LowRank:
    """The metric L·Lᵀ, with this prior `deviation` of L's entries. 0 is a saddle, so it needs another start."""

    shape: tuple[int, int]
    deviation: float

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1]

    def at(self, parameters: Array) -> tuple[Array, Chain]:
        root = self.deviation * parameters.reshape(self.shape)
        return root @ root.T, lambda by_metric: self.deviation * ((by_metric + by_metric.T) @ root).ravel()


@dataclass(frozen=True, eq=False)
class MetricKernel:
    """A radial or quadratic kernel whose metric is a sum, and whose two variances are about `variance`.

    The process's overall variance is found apart, so the kernel that `is_unit` has variances that sum to 1.
    """

    kind: type[Radial] | type[Quadratic]
    metrics: Sequence[Part]
    variance: float = 0.5
    is_unit: bool = False

    @property
    def count(self) -> int:
        return 2 + sum(metric.count for metric in self.metrics)

    def at(self, parameters: Array) -> tuple[Any, Chain]:
        metrics, chains = zip(
            *(m.at(p) for m, p in zip(self.metrics, cut(parameters[2:], self.metrics), strict=True)), strict=True
        )
        variances = self.variance * np.exp(np.minimum(AMPLITUDE * parameters[:2], 20))
        variances /= variances.sum() if self.is_unit else 1

        def chain(by_fields: dict[str, Any]) -> Array:
            by_metric, *by_variances = by_fields.values()
            by_logarithms = np.array(by_variances)
            by_logarithms -= variances * by_logarithms.sum() * self.is_unit
            return np.concatenate([AMPLITUDE * by_logarithms, *(each(by_metric) for each in chains)])

        return self.kind(sum(metrics[1:], metrics[0]), *variances.tolist()), chain


@dataclass(frozen=True, eq=False)
class AdditiveKernel:
    """Each term's variance is its input's times its degree's."""

    inputs: Scales
    degrees: Scales
    ranges: Warp

    @classmethod
    def of(cls, inputs: Scales, ranges: Warp) -> Self:
        return cls(inputs, Scales(0.02 ** np.arange(DEGREES), 1.0, 1.5), ranges)

    @property
    def count(self) -> int:
        return self.inputs.count + self.degrees.count

    def at(self, parameters: Array) -> tuple[Additive, Chain]:
        by_input, chain_inputs = self.inputs.at(parameters[: self.inputs.count])
        by_degree, chain_degrees = self.degrees.at(parameters[self.inputs.count :])

        def chain(by_fields: dict[str, Any]) -> Array:
            by_variances = by_fields["variances"]
            return np.append(chain_inputs(by_variances @ by_degree), chain_degrees(by_input @ by_variances))

        # The margin keeps the outermost points inside, whatever the rounding.
        return Additive(np.outer(by_input, by_degree), self.ranges.middle, 1.001 * self.ranges.half_width), chain


@dataclass(frozen=True, eq=False)
class Bends:
    """The bends of a warp, about a shared one. Most are within `usual` of it, and a few may be up to `most`."""

    warp: Warp
    usual: float
    most: float

    @property
    def count(self) -> int:
        return 1 + len(self.warp.bend)

    def at(self, parameters: Array) -> tuple[Warp, Chain]:
        raw = self.usual * (parameters[0] + np.sinh(parameters[1:].clip(-20, 20)))
        bend = self.most * np.tanh(raw / self.most)

        def chain(by_bend: Array) -> Array:
            by_raw = self.usual * by_bend * (1 - (bend / self.most) ** 2)
            return np.append(by_raw.sum(), by_raw * np.cosh(parameters[1:].clip(-20, 20)))

        return replace(self.warp, bend=bend), chain
