"""One output's rows after the first pass: their scaling, a pilot in memory, and the sums of gradients."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distridge.errors import DistridgeError, TooFewRowsError
from distridge.methods.wide import leading_span
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace
from distridge.numerics.symmetric import eigenpairs, trend_signs
from distridge.reductions.outer_products import GradientSums, OuterProducts
from distridge.reductions.rows import Reduce, Reduction, Rows, Summary
from distridge.reductions.standard import OnStandardRows, Scaling
from distridge.reductions.survey import Findings, Pilot, Survey

# With more inputs than this, C is never formed, and the work is done in the span of its leading eigenvectors.
MOST_DENSE_INPUTS = 1000
DEFAULT_RANK = 20
PILOT_VALUES = 5_000_000
WIDE_PILOT_ROWS = 64
# An input is called skewed where it reaches this many times as far above its mean as below.
SKEW = 4


@dataclass(frozen=True)
class Request:
    """What is known of the rows before they are read, and what to gather from them.

    `standardised` is the scaling of undeclared inputs, where it must be the same as another output's.
    """

    output: str
    rows: int
    inputs: InputSpace
    physical_gradients: bool
    has_gradients: bool
    seed: int
    pilot_rows: int
    pilot_gradients: bool
    groups: int = 1
    rank: int = DEFAULT_RANK
    only_eigenpairs: bool = False
    standardised: InputSpace | None = None

    @property
    def is_wide(self) -> bool:
        return len(self.inputs) > MOST_DENSE_INPUTS

    @property
    def summary_values(self) -> int:
        inputs = len(self.inputs)
        return 2 * self.rank * inputs if self.is_wide else self.groups * inputs**2

    def outer_products(self) -> OuterProducts:
        if 1 < self.rows <= self.groups:
            return OuterProducts(self.rows, row_per_group=True)
        return OuterProducts(self.groups, self.seed)

    def pilot(self, inputs: int, usable_rows: int) -> Pilot:
        wanted = min(self.pilot_rows, PILOT_VALUES // inputs)
        if is_wide := inputs > MOST_DENSE_INPUTS:
            # Wide rows serve only to check the gradients. The fit gets a pilot of its own, inside the leading span.
            wanted = min(wanted, max(WIDE_PILOT_ROWS, PILOT_VALUES // 10 // inputs))
        # Keeping a few more rows is cheaper than the passes that it saves.
        share = 1 if usable_rows <= 1.5 * wanted else wanted / usable_rows
        return Pilot(share, self.seed, self.has_gradients and (self.pilot_gradients or is_wide))


@dataclass(frozen=True, eq=False)
class Study:
    """`pilot` and `gradients` are of standard rows. `trace` is that of the whole C, in standard units.

    `exact_pairs` counts the leading eigenpairs that a wide study found to full accuracy.
    """

    request: Request
    stored: Reduce
    scaling: Scaling
    findings: Findings
    pilot: Rows
    gradients: GradientSums | None
    deviation: Array
    trace: float = 0.0
    exact_pairs: int | None = None

    @property
    def rows(self) -> int:
        return self.findings.rows

    @property
    def inputs(self) -> int:
        """The number of standard inputs."""
        return len(self.deviation)

    @property
    def varying_inputs(self) -> int:
        return int(np.count_nonzero(self.deviation))

    @cached_property
    def constant_axes(self) -> Array | None:
        return None if self.deviation.all() else np.eye(self.inputs)[:, self.deviation == 0]

    @property
    def is_in_memory(self) -> bool:
        return len(self.pilot) >= self.rows

    @cached_property
    def input_deviation(self) -> float:
        return float(np.sqrt(np.mean(self.deviation[self.deviation > 0] ** 2)))

    def reduce(self, reduction: Reduction[Summary], /) -> Summary:
        """A pass over all the standard rows."""
        if self.is_in_memory:
            return self.pilot.reduce(reduction)
        return self.stored(OnStandardRows(reduction, self.scaling))

    @cached_property
    def frame(self) -> tuple[Array, Array]:
        """The eigenpairs of C."""
        assert self.gradients is not None
        return signed_eigenpairs(self.gradients.matrix, self.gradients.mean)

    def in_leading_span(self, withhold: Array | None = None) -> "Study":
        """A wide study as one of a few inputs, its leading eigenvectors' coordinates."""
        request, scaling = self.request, replace(self.scaling, span=None, withhold=withhold)
        leading = leading_span(self.stored, scaling, request.rank, request.seed)
        if leading is None:
            raise DistridgeError(
                f"With more than {MOST_DENSE_INPUTS} inputs, {request.output} needs gradients that are finite and "
                "not all zero. Provide grad, or use fewer inputs."
            )
        scaling, rank = replace(scaling, span=leading.span), leading.span.shape[1]
        study = replace(self, scaling=scaling, trace=leading.trace, exact_pairs=leading.converged)
        if request.only_eigenpairs:
            return replace(study, gradients=leading.gradients)
        survey = Survey(InputSpace.of(None, rank), False, request.outer_products(), request.pilot(rank, self.rows))
        found = self.stored(OnStandardRows(survey, scaling))
        return replace(study, pilot=Rows.join(found.pilot), gradients=found.gradients, deviation=found.x.deviation)

    @cached_property
    def withholding(self) -> "Study":
        """A wide study for validation: the span is learnt from gradients, so it is found without the held-out ones."""
        generator = np.random.default_rng(self.request.seed)
        return self.in_leading_span(withhold=100 * generator.standard_normal(len(self.request.inputs)))

    def check_enough_values(self) -> None:
        if self.rows < self.varying_inputs + 2:
            raise TooFewRowsError(
                f"without gradients, {self.varying_inputs} inputs need at least "
                f"{self.varying_inputs + 2} runs, and there are {self.rows} usable ones. Add runs or gradients."
            )

    def notes(self) -> list[str]:
        """What a user should know about the rows."""
        inputs, notes = self.scaling.inputs, []
        if skipped := self.request.rows - self.rows:
            reasons = "no result, NaN or infinite values, or zero weight"
            if inputs.logarithmic.any():
                reasons += ", or a log-scale input that is not positive"
            notes.append(f"{skipped:,} of {self.request.rows:,} rows were left out: {reasons}.")
        if self.request.has_gradients and self.gradients is None:
            notes.append("This output has no gradients, so its values alone were used.")
        elif self.gradients and (without := self.rows - self.gradients.rows):
            notes.append(f"{without:,} of the {self.rows:,} rows used have a value and no finite gradient.")
        if self.findings.outside:
            notes.append(f"{self.findings.outside:,} rows lie outside the declared bounds, and were kept.")
        if not inputs.declared.all():
            which = _listed(inputs, ~inputs.declared) if inputs.declared.any() else "The inputs"
            notes.append(f"{which} are undeclared, and were standardised by their sample mean and deviation.")
        x = self.findings.x
        if (skewed := ~inputs.declared & (x.low > 0) & (x.high - x.mean > SKEW * (x.mean - x.low))).any():
            notes.append(
                f"These inputs have a long upper tail, of which a few runs tell little: {_listed(inputs, skewed)}. "
                "Declaring them LogUniform or LogNormal often fits far better."
            )
        if (constant := x.deviation == 0).any():
            notes.append(f"These inputs are constant in the rows used: {_listed(inputs, constant)}.")
        return notes


def survey(stored: Reduce, request: Request) -> Study:
    """The first pass. A wide study is not ready for use before `in_leading_span`."""
    count = len(request.inputs)
    outer_products = request.outer_products() if request.has_gradients and not request.is_wide else None
    first = Survey(request.inputs, request.physical_gradients, outer_products, request.pilot(count, request.rows))
    found = stored(first)
    wanted = request.pilot(count, max(1, found.rows))
    assert first.pilot is not None
    if wanted.share > 2 * first.pilot.share:
        # Most rows were unusable, as in a campaign that has just begun, so the pilot came out too small.
        found = stored(replace(first, pilot=wanted))
    _check(found, request)
    inputs = request.standardised or request.inputs.standardised(found.x.mean, found.x.deviation)
    complete = found.with_gradients if request.has_gradients else found.rows
    f_mean, f_std = float(found.f.mean[0]), float(found.f.deviation[0])
    scaling = Scaling(inputs, request.physical_gradients, found.x.mean, f_mean, f_std, complete == request.rows)
    pilot, gradients, trace = scaling.of_usable(Rows.join(found.pilot)), None, 0.0
    if found.gradients and found.gradients.rows:
        gradients = found.gradients.scaled(scaling.gradient_gain)
        trace = float(np.trace(gradients.matrix))
        if not 0 < trace < np.inf:
            raise DistridgeError(
                f"The gradients of {request.output} are {'too large to square' if trace else 'all zero'}, though "
                "its values vary. Correct grad, mark missing gradients as NaN, or leave grad out."
            )
    elif not request.is_wide:
        pilot = replace(pilot, grad=None, has_grad=None)
    found = replace(found, pilot=[], gradients=None)
    return Study(request, stored, scaling, found, pilot, gradients, found.x.deviation * inputs.gain, trace)


def signed_eigenpairs(matrix: Array, mean_gradient: Array) -> tuple[Array, Array]:
    values, vectors = eigenpairs(matrix)
    return values, vectors * trend_signs(vectors, mean_gradient, np.sqrt(values[0]))


def _check(found: Findings, request: Request) -> None:
    if found.rows < 2:
        raise TooFewRowsError(
            f"{found.rows} of {request.rows} have finite inputs, a finite value of {request.output} "
            "and a positive weight. Add runs, or evaluate those that are planned."
        )
    if not (np.isfinite(found.x.scatter).all() and np.isfinite(found.f.scatter).all()):
        raise DistridgeError("Some values of x or f are too large to square. Mark failed runs with NaN instead.")
    if not found.f.deviation[0]:
        raise DistridgeError(
            f"The output {request.output} is constant ({found.f.mean[0]:g} in all {found.rows:,} rows), so no "
            "direction matters. Check that f is the right column."
        )
    if not found.x.deviation.any():
        raise DistridgeError(f"Every input is constant in all {found.rows:,} rows. Check that x is the right array.")


def _listed(inputs: InputSpace, chosen: Array) -> str:
    names = [inputs.names[column] for column in np.flatnonzero(chosen)]
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
