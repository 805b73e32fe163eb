"""How a model's error has fallen with its runs, and how many more a smaller error would take."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from distridge.errors import DistridgeError, check_number
from distridge.numerics.state import stored

# The trend is that of the fits to at least this share of the last one's runs.
RECENT = 0.3
# An error that falls more slowly than this power of the runs gives no forecast.
MIN_RATE = 0.05


@stored("learning_curve", 1, "runs errors noise")
@dataclass(frozen=True)
class LearningCurve:
    """The validated error after each number of runs. Errors are shares of the output's standard deviation.

    Attributes:
        runs, errors: one entry for each fit, the last being the model's own.
        noise: the scatter of repeated runs, below which no model's error can fall. 0 where it was not measured.

    Example:
        >>> LearningCurve((25, 50, 100), (0.4, 0.2, 0.1)).more_runs(0.05)
        100
    """

    runs: tuple[int, ...]
    errors: tuple[float, ...]
    noise: float = 0.0

    def _excess(self, errors: Any) -> Any:
        """What more runs can remove. The noise is known only roughly, so some is always left."""
        return np.sqrt(np.maximum(np.square(errors) - self.noise**2, np.square(errors) / 25)) + 1e-300

    @property
    def _trend(self) -> tuple[float, float]:
        """The rate, and the excess error that a line through the recent fits gives for the last."""
        if len(self.runs) < 2:
            return 0.0, self.errors[-1]
        count = max(2, sum(runs >= RECENT * self.runs[-1] for runs in self.runs))
        growth = np.log(np.array(self.runs[-count:]) / self.runs[-1])
        slope, level = np.polyfit(growth, np.log(self._excess(self.errors[-count:])), 1)
        return -float(slope), math.exp(level)

    @property
    def rate(self) -> float:
        """The error beyond the noise falls as the runs to minus this power. It is 0 after only one fit."""
        return self._trend[0]

    def more_runs(self, tolerance: float) -> float:
        """About how many more runs would bring the error within `tolerance`, if it goes on falling as it has.

        That is 0 if it is within already, and infinite if the noise is larger or the error has not been falling.
        """
        if not check_number("tolerance", tolerance) > 0:
            raise DistridgeError(f"tolerance must be above 0, such as 0.05 for an error of 5%, got {tolerance!r}.")
        if self.errors[-1] <= tolerance:
            return 0
        rate, level = self._trend
        if tolerance <= self.noise or rate < MIN_RATE:
            return math.inf
        # The last error alone is partly luck, but the forecast must start above the tolerance, as that error does.
        target, last = self._excess(tolerance), self._excess(self.errors[-1])
        start = max(math.sqrt(level * last), math.sqrt(target * last))
        return max(1, round(self.runs[-1] * math.expm1(min(math.log(start / target) / rate, 30))))
