"""A limit on one output, such as a constraint or an event."""

import math
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from distridge.analysis.optimum import RULE
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array


@dataclass(frozen=True)
class Condition:
    """That `output` is above or below `threshold`. One that `is_strict` does not hold at the threshold itself."""

    output: str
    threshold: float
    is_above: bool
    is_strict: bool = False

    @classmethod
    def parse(cls, text: Any, argument: str = "A condition") -> Self:
        """From text such as "lift >= 0.3". `argument` is what an error calls it."""
        match = re.fullmatch(RULE, text.replace("≥", ">=").replace("≤", "<=")) if isinstance(text, str) else None
        name = match[1].strip() if match else ""
        if not (match and name) or match[2][0] == "=" or name[-1] in "<>=!" or not math.isfinite(float(match[3])):
            raise DistridgeError(
                f"{argument} must be an output's name, one of >, >=, < and <=, and a finite number, got {text!r}. "
                "Write it like 'lift >= 0.3'."
            )
        return cls(name, float(match[3]), match[2][0] == ">", len(match[2]) == 1)

    @property
    def sign(self) -> int:
        """The condition holds where sign · (value − threshold) is positive."""
        return 1 if self.is_above else -1

    def holds(self, values: Any) -> Array:
        """False for NaN."""
        margin = self.sign * (np.asarray(values, dtype=float) - self.threshold)
        return margin > 0 if self.is_strict else margin >= 0

    def __str__(self) -> str:
        relation = (">" if self.is_above else "<") + ("" if self.is_strict else "=")
        return f"{self.output} {relation} {repr(float(self.threshold)).removesuffix('.0')}"
