"""A curve or a field as coefficients along its principal components, which a few passes over the runs find."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from distridge.errors import ConstantOutputError, DistridgeError, TooFewRowsError
from distridge.numerics.arrays import Array
from distridge.numerics.hashing import row_uniforms
from distridge.numerics.space import InputSpace
from distridge.numerics.symmetric import eigenpairs
from distridge.reductions.field import Basis, CovarianceProduct, Outline, Outlining, Projection, any_value
from distridge.reductions.rows import Mapped, Reduce, Rows
from distridge.reductions.standard import usable
from distridge.training.outliers import Ordinary, contradicted
from distridge.training.sampling import shuffled_ranks
from distridge.training.survey import LISTED_ROWS, SurveyPlan, listed

MAX_VECTORS = 64
# Up to this many points, one pass gives their whole covariance. More take two, from a random start.
MAX_DENSE_POINTS = 512
PROBES = 128
# The coefficients of the runs stay in memory. Of more runs than fit in this many values, a random share is used.
KEPT_VALUES = 2**25
# Variances below this share of the greatest are rounding errors.
ROUNDING = 1e-14
# Gaps are filled again and again, each time trusting the basis further: the noise falls by these steps.
FILLING_NOISE = 0.4 ** np.arange(2, 22)
# A run is left out if its filling is this many times as doubtful as most, and more so than this share of the variance
# and than noise.
DOUBTFUL, DOUBTFUL_SHARE = 10.0, 1e-4
FOLDS = 10


@dataclass(frozen=True, eq=False)
class Components:
    """The field is `mean` + coefficients @ `vectors` (R, P), and a rest.

    Attributes:
        rows: in their store's order, with the coefficients as f (N, R), and their gradients as grad (N, R, m).
        probes, probed: a few of the points, and the runs' own values there (N, probes).
        variance, outside: at each point, that of the field and that of the rest. NaN where no run has the point.
    """

    mean: Array
    vectors: Array
    rows: Rows
    probes: Array
    probed: Array
    variance: Array
    outside: Array
    has_gaps: bool
    set_aside: Array
    notes: tuple[str, ...]

    @property
    def points(self) -> int:
        """How many points have a value in any run."""
        return int(np.count_nonzero(np.isfinite(self.mean)))

    def of_coefficient(self, index: int) -> Rows:
        rows = self.rows
        return replace(rows, f=rows.f[:, index].copy(), grad=None if rows.grad is None else rows.grad[:, index].copy())

    @cached_property
    def _folds(self) -> list[tuple[Array, Array]]:
        """The rows of each fold, and the components (R, R) that the other rows give, with 0 for any that they lack."""
        f, weights, folds = self.rows.f, self.rows.weights, []
        labels = shuffled_ranks(_standardised(self.rows.x), 0) % FOLDS
        for held in (labels == label for label in np.unique(labels)):
            values, turn = eigenpairs(f[~held].T * weights[~held] @ f[~held])
            folds.append((held, turn * (values > ROUNDING * values[0])))
        return folds

    def truncated(self, terms: int) -> Array:
        """(N, R): what so many components leave of each run's coefficients, if they were found without that run."""
        left = self.rows.f.copy()
        for held, turn in self._folds:
            left[held] -= left[held] @ turn[:, :terms] @ turn[:, :terms].T
        return left

    def truncation(self, terms: int) -> float:
        """The squared error, summed over the points, that so many components leave of a new run."""
        left = self.truncated(terms)
        return float(np.average(np.vecdot(left, left), weights=self.rows.weight) + np.nansum(self.outside))


def principal_components(source: Reduce, plan: SurveyPlan) -> Components:
    """Three passes, or four with many points. Diverged runs take one more, and runs with gaps twenty."""
    inputs = len(plan.inputs)
    share = min(
        1.0, KEPT_VALUES / (MAX_VECTORS * (1 + inputs * plan.has_gradients) + PROBES + inputs) / (plan.rows + 1)
    )
    chosen, set_aside = partial(_chosen, plan.inputs, share, plan.seed), np.empty(0, np.intp)
    outline = source(Mapped(Outlining(), partial(chosen, set_aside)))
    if plan.screen and len(set_aside := _diverged(outline, plan.inputs)):
        outline = source(Mapped(Outlining(), partial(chosen, set_aside)))
    counts, defined = Rows.join(outline.rows).f[:, 2], outline.weight > 0
    varies = _varying(outline, len(counts), plan)
    mean = np.where(
        varies, outline.total / np.where(defined, outline.weight, 1), np.where(defined, outline.low, np.nan)
    )
    with_gaps = int(np.count_nonzero(counts < defined.sum()))
    kept = partial(chosen, set_aside)
    basis = _basis(
        lambda reduction: source(Mapped(reduction, kept)), mean, varies, len(counts), bool(with_gaps), plan.output
    )
    probes = np.sort(np.random.default_rng(plan.seed).permutation(np.flatnonzero(varies))[:PROBES])
    found = source(Mapped(Projection(basis, probes, plan.has_gradients and plan.pilot_gradients), kept))
    rows = Rows.join(found.rows)
    doubt = rows.f[:, -1]
    harmless = max(DOUBTFUL_SHARE * basis.variances.sum(), basis.noise * len(basis.variances) / 2)
    rows = rows[doubt <= max(DOUBTFUL * np.median(doubt), harmless)]
    variance, outside = np.where(defined, found.sums[1:] / np.where(defined, found.sums[0], 1), np.nan) * varies
    # One more turn within the basis makes the coefficients uncorrelated.
    coefficients, probed = np.split(rows.f[:, :-1], [len(basis.vectors)], axis=1)
    centre = np.average(coefficients, axis=0, weights=rows.weight)
    coefficients = coefficients - centre
    values, turn = eigenpairs(coefficients.T * rows.weights @ coefficients)
    turn = turn[:, values > ROUNDING * values[0]]
    vectors = turn.T @ basis.vectors
    signs = np.sign(vectors[np.arange(len(vectors)), np.abs(vectors).round(9).argmax(axis=1)])
    turn, vectors = turn * signs, vectors * signs[:, None]
    rows = replace(rows, f=coefficients @ turn, grad=None if rows.grad is None else turn.T @ rows.grad)
    notes = _notes(plan, share, set_aside, len(counts), with_gaps, len(counts) - len(rows), defined)
    mean = basis.mean + centre @ basis.vectors
    return Components(mean, vectors, rows, probes, probed, variance, outside, bool(with_gaps), set_aside, notes)


def _chosen(inputs: InputSpace, share: float, seed: int, set_aside: Array, rows: Rows) -> Rows:
    """The usable runs that have any point."""
    numbers = np.setdiff1d(usable(any_value(rows), inputs, False).numbers, set_aside)
    keep = np.isin(rows.numbers, numbers[row_uniforms(numbers, seed + 2) < share])
    return rows if keep.all() else rows[keep]


def _standardised(x: Array) -> Array:
    return (x - x.mean(axis=0)) / np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)


def _diverged(outline: Outline, inputs: InputSpace) -> Array:
    """The runs whose least or greatest value the others contradict."""
    rows = Rows.join(outline.rows)
    if not len(rows):
        return rows.numbers
    rows, (low, high, _) = replace(rows, x=_standardised(inputs.warp(rows.x))), rows.f.T
    found = []
    for end in (replace(rows, f=low), replace(rows, f=high)):
        # An end that hardly varies, such as a common start, says little of how far the runs differ.
        ordinary = Ordinary.of(end)
        reach = max(np.nan_to_num(ordinary.reach, posinf=0), float(np.median(high - low)) / 4) or np.inf
        found.append(contradicted(end, replace(ordinary, reach=reach)).values)
    return np.union1d(*found)


def _varying(outline: Outline, rows: int, plan: SurveyPlan) -> Array:
    if rows < 2:
        raise TooFewRowsError(
            f"{rows} of {plan.rows} have finite inputs, a finite value of {plan.output} and a positive weight. "
            "Add runs, or evaluate those that are planned."
        )
    varies = outline.high - outline.low > 1e-15 * np.abs(outline.low)
    if not varies.any():
        error = ConstantOutputError(
            f"The output {plan.output} is the same in all {rows:,} runs, so no direction matters. "
            "Check that it is the right array."
        )
        error.value = np.where(outline.weight > 0, outline.low, np.nan)  # type: ignore[assignment]
        raise error
    return varies


def _basis(source: Reduce, mean: Array, varies: Array, runs: int, has_gaps: bool, output: str) -> Basis:
    """Subspace iteration. Between its steps, the gaps are filled from the basis so far."""
    points = len(mean)
    is_dense = points <= MAX_DENSE_POINTS
    start = np.eye(points) if is_dense else np.random.default_rng(0).standard_normal((MAX_VECTORS, points))
    basis = Basis(mean, start, np.zeros(len(start)), 0.0)
    del start
    for step in [*[0.0] * (not is_dense), *(FILLING_NOISE if has_gaps else [0.0])]:
        product, total, weight = source(CovarianceProduct(basis))
        shift = total / weight * varies
        product = (product / weight - np.outer(basis.vectors @ shift, shift)) * varies
        if not np.isfinite(product).all():
            raise DistridgeError(f"Some values of {output} are too large to square. Mark failed runs with NaN instead.")
        _, variances, vectors = np.linalg.svd(product, full_matrices=False)
        vectors, variances = vectors[:MAX_VECTORS], variances[:MAX_VECTORS]
        # The least variances show the runs' own noise, which a filling must not amplify.
        noise = step and max(step * variances[0], 2 * float(np.quantile(variances[: runs - 1], 0.25)))
        basis = Basis(basis.mean + shift, vectors, variances, noise)
    kept = basis.variances > ROUNDING * basis.variances[0]
    return replace(basis, vectors=basis.vectors[kept] * varies, variances=basis.variances[kept])


def _notes(
    plan: SurveyPlan, share: float, set_aside: Array, rows: int, with_gaps: int, doubtful: int, defined: Array
) -> tuple[str, ...]:
    notes = []
    if len(set_aside):
        notes.append(
            "The other runs contradict the values of these rows, which were set aside: "
            f"{listed(list(map(str, set_aside)), LISTED_ROWS)}. Check whether the simulator diverged there. "
            "keep_outliers=True keeps them."
        )
    if share < 1:
        notes.append(f"A random {rows:,} of the {plan.rows:,} rows were used, as many as are kept in memory.")
    elif skipped := plan.rows - rows - len(set_aside):
        notes.append(f"{skipped:,} of {plan.rows:,} rows were left out: no result, unusable inputs, or zero weight.")
    if with_gaps:
        notes.append(
            f"{with_gaps:,} runs lack some points, which were filled in from the other runs. The error and the bands "
            "are measured where runs have values, and say nothing of where the output is undefined."
        )
    if doubtful:
        notes.append(f"{doubtful:,} runs lack too much to be filled in, and were left out.")
    if not defined.all():
        notes.append(
            f"No run has a value at {np.count_nonzero(~defined):,} of the points, so the model gives NaN there."
        )
    return tuple(notes)
