"""The scale on which an output is modelled. A rising map changes no event's probability."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distridge.adaptive.conditions import Condition
from distridge.numerics.arrays import Array

# The log likelihood that each run must gain before the output is compressed.
COMPRESSION_COST = 0.5
# With this share of its values at the threshold, and none beyond, an output is taken as clipped there.
PLATEAU = 0.25


@dataclass(frozen=True)
class Scale:
    """A rising map of the output that takes the `threshold` to 0. Beyond `width` from it, the compressed one is
    logarithmic. The stepped one is for an output that is clipped at the threshold: it moves those values by `width`,
    which has a sign, away from the others.
    """

    kind: str
    threshold: float
    width: float

    @classmethod
    def suiting(cls, event: Condition, values: Array, unchosen: Array, log_cost: float) -> Self:
        """The one on which the `unchosen` values are most nearly normal. The logarithm must gain `log_cost` a run."""
        others = values[values != event.threshold] - event.threshold
        if (
            len(others) < (1 - PLATEAU) * len(values)
            and (event.holds(others + event.threshold) == event.is_strict).all()
        ):
            return cls("stepped", event.threshold, float(np.median(others)))
        threshold, costs = _between_ties(event, values), {"linear": 0.0, "compressed": COMPRESSION_COST}
        width = float(np.median(np.abs(values - threshold)))
        if (values * np.sign(threshold) > 0).all():
            costs["logarithmic"] = log_cost

        def cost(scale: Self) -> float:
            mapped, slopes = scale(unchosen)
            return np.log(mapped.std() + 1e-300) - np.log(slopes).mean() + costs[scale.kind]

        scales = [cls(kind, threshold, width) for kind in costs]
        return min(scales, key=cost) if len(np.unique(unchosen)) > 3 else scales[0]

    def __call__(self, values: Array) -> tuple[Array, Array]:
        """And the derivatives."""
        if self.kind == "logarithmic":
            return np.sign(self.threshold) * np.log(values / self.threshold), 1 / np.abs(values)
        beyond = (values - self.threshold) / abs(self.width)
        if self.kind == "stepped":
            beyond -= np.sign(self.width) * (beyond == 0)
        if self.kind == "compressed":
            return np.arcsinh(beyond), 1 / np.hypot(1, beyond) / self.width
        return beyond, np.full(len(values), 1 / abs(self.width))

    def inverse(self, mapped: Array) -> Array:
        if self.kind == "stepped":
            return self.threshold + self.width * np.maximum(np.sign(self.width) * mapped, 0)
        if self.kind == "linear":
            return self.threshold + self.width * mapped
        if self.kind == "compressed":
            return self.threshold + self.width * np.sinh(mapped.clip(-50, 50))
        return self.threshold * np.exp(np.sign(self.threshold) * mapped.clip(-50, 50))


def _between_ties(event: Condition, values: Array) -> float:
    """A threshold that parts these values as the event does, and that none of them equals."""
    if not (values == event.threshold).any():
        return event.threshold
    others = values[event.holds(values) != event.holds(event.threshold)]
    side = event.sign if event.is_strict else -event.sign
    return event.threshold + side * np.abs(others - event.threshold).min(initial=np.ptp(values)) / 2
