"""The steps of finite differences, chosen to survive the digits of the simulator's inputs and of its results."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from distridge.campaign.designs import design_rows
from distridge.data.journal import Record
from distridge.data.ledger import Ledger
from distridge.errors import DistridgeError, check_number
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace
from distridge.simulators.differences import Stencil
from distridge.simulators.digits import Digits, resolution

logger = logging.getLogger("distridge")

# For results whose rounding step is r times their deviation, the step that errs least is about r ** exponent.
EXPONENTS = {"forward": 1 / 2, "central": 1 / 3}
# In normalised inputs. They suit results that are right to about 12 digits.
DEFAULT_STEPS = {"forward": 1e-6, "central": 1e-4}
# The most that rounding may add to a derivative, as a share of its usual size.
MAX_ROUNDING_ERROR = 0.05
# The longest step that the digits of an input may force, unless a longer one is asked for.
MAX_FORCED_STEP = 0.05
CHECKED_ROWS = 256
PILOT_ROWS, MIN_PILOT_RESULTS, MAX_PILOT_RESULTS, NEARBY_ROWS = 10, 4, 32, 2


@dataclass(frozen=True)
class Steps:
    """`given` has the user's step for each input, or NaN. `space` has a spread for each."""

    method: str
    given: Array
    space: InputSpace
    digits: dict[int, Digits]

    @classmethod
    def of(cls, ledger: Ledger, method: str, step: Any, formats: Mapping[str, list[str]]) -> Self:
        """Raises if an input is printed too coarsely. `formats` has those that each input is printed with."""
        space = ledger.inputs
        names = list(compress(space.names, space.continuous))
        if not names:
            raise DistridgeError(f"gradient={method!r} needs a continuous input, and there is none. Leave it out.")
        given = step if isinstance(step, Mapping) else {} if step is None else dict.fromkeys(names, step)
        if unknown := sorted(set(given) - set(names), key=str):
            raise DistridgeError(f"step names {unknown}, but the inputs that have a derivative are {names}.")
        if not all(0 < check_number("step", each) <= 0.5 for each in given.values()):
            raise DistridgeError(
                f"step must be above 0 and at most 0.5, got {step!r}. It is in normalised inputs, where a bounded "
                "input runs from -1 to 1."
            )
        if not space.declared.all():
            # From the first chunk, so that the steps stay the same when rows are added.
            x = ledger.column("x", np.arange(ledger.span(0).stop))
            space = space.standardised(
                x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), abs(x[0]) + (x[0] == 0))
            )
        digits = _input_digits(space, formats)
        steps = cls(method, np.array([given.get(name, np.nan) for name in space.names], float), space, digits)
        if digits:
            # A goal's store starts without rows.
            x = ledger.column("x", np.arange(len(ledger))) if len(ledger) else design_rows(space, 0, 0, CHECKED_ROWS)
            steps._check_inputs(x)
        return steps

    @property
    def calls(self) -> int:
        """Of the simulator, for a row and its gradient."""
        return 1 + (int(self.space.continuous.sum()) - len(self.space.shares)) * (2 if self.method == "central" else 1)

    def measure(
        self, run: Callable[[Array, Stencil | None], list[Record]], rows: Array, size: int
    ) -> tuple[dict[str, float], int]:
        """The resolution of each output, and the number of results that it rests on.

        `run(rows, None)` runs the rows themselves, which their differences need anyway, `size` of them at first.
        `run(rows, stencil)` runs a point near each.
        """
        points: list[Record] = []
        first = 0
        while sum(len(point.rows) for point in points) < MIN_PILOT_RESULTS and first < len(rows):
            points += run(rows[first : first + size], None)
            first, size = first + size, 2 * size
        if not points:
            return {}, 0

        def measured() -> dict[str, float]:
            values: dict[str, list[Array]] = {}
            for point in points:
                for output in point.layout.values():
                    values.setdefault(output.name, []).extend(point.values[:MAX_PILOT_RESULTS, output.columns])
            return {name: _resolution(np.array(each[-MAX_PILOT_RESULTS:])) for name, each in values.items()}

        known = np.unique(np.concatenate([point.rows for point in points]))
        steps, lost = self._chosen(measured())
        if lost or (steps != self._chosen({})[0])[self.space.continuous].any():
            # Exact results at round inputs look rounded too. Those at irregular points do not.
            irregular = np.random.default_rng(0).uniform(0.02, 0.1, len(self.space))
            points += run(known[:NEARBY_ROWS], self._stencil(irregular))
        return measured(), len(known)

    def stencil(self, resolutions: Mapping[str, float]) -> Stencil:
        """Raises if no output has the digits for a difference."""
        steps, lost = self._chosen(resolutions)
        if lost:
            finest = min(resolutions[name] for name in lost)
            suitable = finest ** EXPONENTS[self.method]
            problem = (
                f"The results for {', '.join(lost)} have too few digits for {self.method} differences: they are "
                f"rounded to {finest:.1g} of their deviation. Have the simulator give more digits"
                + (f", or use a step of about {suitable:.1g}." if finest / suitable <= MAX_ROUNDING_ERROR else ".")
            )
            if not any(share for name, share in resolutions.items() if name not in lost):
                raise DistridgeError(f"{problem} No differences were run.")
            logger.warning("%s As it is, they get no gradient.", problem)
        return replace(self._stencil(steps), without=tuple(lost))

    def _chosen(self, resolutions: Mapping[str, float]) -> tuple[Array, list[str]]:
        """The normalised steps, and the outputs whose differences over them would be mostly rounding."""
        exponent = EXPONENTS[self.method]
        usable = [share for share in resolutions.values() if share ** (1 - exponent) <= MAX_ROUNDING_ERROR]
        suitable = max(DEFAULT_STEPS[self.method], max(usable, default=0) ** exponent)
        steps = np.where(np.isnan(self.given), suitable, self.given)
        shortest = steps[self.space.continuous].min()
        return steps, [name for name, share in resolutions.items() if share / shortest > MAX_ROUNDING_ERROR]

    def _stencil(self, steps: Array) -> Stencil:
        space = self.space
        central, step = self.method == "central", np.where(space.continuous, steps * space.spread, np.nan)
        bounds = space.low, space.high
        return Stencil(central, step, *bounds, space.logarithmic, self.digits, shares=space.shares, spread=space.spread)

    def _check_inputs(self, x: Array) -> None:
        for column, digits in self.digits.items():
            at = x[:, column]
            scale = self.space.spread[column] * (at if self.space.logarithmic[column] else 1)
            shortest = (digits.quantum(at) / scale).max()
            if shortest > np.fmax(MAX_FORCED_STEP, self.given[column]) * (1 + 1e-9):
                raise DistridgeError(
                    f"{self.space.names[column]} is printed with too few digits for finite differences: its shortest "
                    f"step is {shortest:.2g} in normalised inputs. Give its placeholders more digits or no format, or "
                    "pass a step at least that long."
                )


def _resolution(values: Array) -> float:
    """Of one output's values (runs, size). The place that varies most stands for a curve, as others may not vary."""
    known = np.ma.masked_invalid(values)
    column = known[:, np.ma.argmax(known.std(axis=0))].compressed()
    return resolution(column) if len(column) else 0.0


def _input_digits(space: InputSpace, formats: Mapping[str, list[str]]) -> dict[int, Digits]:
    columns = {space.names.index(name): specs for name, specs in formats.items()}
    digits = {column: Digits.of_formats(specs) for column, specs in columns.items() if space.continuous[column]}
    for group in space.shares:
        # One step must survive the printing of both shares that it moves, whatever their sizes below 1.
        if places := [min(digits[c].decimals, digits[c].significant) for c in group if c in digits]:
            digits |= dict.fromkeys(group, Digits(decimals=min(places)))
    return digits
