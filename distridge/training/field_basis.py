"""A curve or a field as coefficients along its principal components, which a few passes over the runs find."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from distridge.errors import ConstantOutputError, DistridgeError, TooFewRowsError
from distridge.numerics.arrays import Array
from distridge.numerics.hashing import row_uniforms
from distridge.numerics.names import listed
from distridge.numerics.symmetric import eigenpairs
from distridge.reductions.field import Basis, CovarianceProduct, Outline, Outlining, Projection, any_value
from distridge.reductions.rows import Mapped, Reduce, Reduction, Rows, Summary
from distridge.reductions.standard import usable
from distridge.training.diverged_curves import by_their_ends, by_their_shapes, standardised
from distridge.training.notes import LISTED_ROWS
from distridge.training.outliers import SetAside
from distridge.training.sampling import shuffled_ranks
from distridge.training.survey import MIN_DRAWS, SurveyPlan

# Every task holds a few copies of the basis, so that of a large field has only about this many values.
MIN_VECTORS, MAX_VECTORS, BASIS_VALUES = 24, 64, 2**22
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
# Chosen runs have this share of their weight: enough to give the basis what only they show, and to move no statistic.
FAINT = 1e-9


@dataclass(frozen=True, eq=False)
class Components:
    """The field is `mean` + coefficients @ `vectors` (R, P), and a rest.

    Attributes:
        rows: in their store's order, with the coefficients as f (N, R), and their gradients as grad (N, R, m).
        probes, probed: a few of the points, and the runs' own values there (N, probes).
        variance, outside: at each point, that of the field and that of the rest. NaN where no run has the point.
        faint: marks the rows that were chosen, and so have next to no weight.
        is_pooled: as in a `SurveyPlan`. No row is then faint.
    """

    mean: Array
    vectors: Array
    rows: Rows
    probes: Array
    probed: Array
    variance: Array
    outside: Array
    has_gaps: bool
    set_aside: SetAside
    notes: tuple[str, ...]
    faint: Array
    is_pooled: bool

    @property
    def points(self) -> int:
        """How many points have a value in any run."""
        return int(np.count_nonzero(np.isfinite(self.mean)))

    @property
    def most_terms(self) -> int:
        """A coefficient's model is validated on the draws, which may have nothing along the last components."""
        sizes = [np.sum(self.rows.f[part] ** 2, axis=0) for part in (~self.faint, self.faint)]
        return max(1, int(np.cumprod(sizes[0] >= FAINT * sizes[1]).sum()))

    def of_coefficient(self, index: int) -> Rows:
        rows = self.rows
        if self.faint.any():
            rows = replace(rows, weight=rows.weights / np.where(self.faint, FAINT, 1))
        return replace(rows, f=rows.f[:, index].copy(), grad=None if rows.grad is None else rows.grad[:, index].copy())

    @cached_property
    def _folds(self) -> list[tuple[Array, Array]]:
        """The rows of each fold, and the components (R, R) that the other rows give, with 0 for any that they lack."""
        f, weights, folds = self.rows.f, self.rows.weights, []
        labels = shuffled_ranks(standardised(self.rows.x), 0) % FOLDS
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

    def left_of_chosen(self, terms: int) -> float:
        """The same of the chosen runs, as far as the other components hold it."""
        return float(np.sum(self.rows.f[self.faint, terms:] ** 2) / max(self.faint.sum(), 1))


def principal_components(source: Reduce, plan: SurveyPlan, set_aside: SetAside | None = None) -> Components:
    """Three passes, or four with many points. Gaps take 19 more, and runs that are set aside make it start again."""
    inputs, set_aside = len(plan.inputs), set_aside or SetAside()
    width = MAX_VECTORS * (1 + inputs * plan.has_gradients) + PROBES + inputs
    share = min(1.0, KEPT_VALUES / width / max(plan.rows, 1))

    def kept(reduction: Reduction[Summary], /) -> Summary:
        return source(Mapped(reduction, partial(_used, plan, share, set_aside.values)))

    outline = kept(Outlining())
    runs, defined = Rows.join(outline.rows), outline.weight > 0
    draws = int(np.count_nonzero(~np.isin(runs.numbers, plan.chosen)))
    if draws < min(len(runs), MIN_DRAWS) and not plan.is_pooled:
        return principal_components(source, plan.pooled(draws), set_aside)
    if plan.screen and not set_aside and (found := by_their_ends(replace(runs, f=runs.f[:, :2]), plan)):
        return principal_components(source, plan, found)
    varies, with_gaps = _varying(outline, len(runs), plan), int(np.count_nonzero(runs.f[:, 2] < defined.sum()))
    mean = np.divide(outline.total, outline.weight, out=np.where(defined, outline.low, np.nan), where=varies)
    basis = _basis(kept, mean, varies, len(runs), bool(with_gaps), plan.output)
    probes = np.sort(np.random.default_rng(plan.seed).permutation(np.flatnonzero(varies))[:PROBES])
    pieces, sums = kept(Projection(basis, probes, plan.has_gradients))
    rows, probed = _well_filled(Rows.join(pieces), basis)
    faint = np.isin(rows.numbers, plan.chosen) & (not plan.is_pooled)
    if faint.any() and (faint.all() or not np.ptp(probed[~faint], axis=0).any()):
        return principal_components(source, plan.pooled(int((~faint).sum())), set_aside)
    if plan.screen:
        if len((found := by_their_shapes(rows, plan)).values):
            return principal_components(source, replace(plan, screen=False), set_aside | found)
        set_aside |= found
    mean, vectors, rows = _uncorrelated(basis, rows)
    if rows.grad is not None:
        rows.grad[np.isin(rows.numbers, set_aside.gradients)] = np.nan
    variance, outside = sums[1:] / np.where(defined, sums[0], np.nan) * varies
    notes = _notes(plan, share, set_aside, len(runs), with_gaps, len(runs) - len(rows), defined)
    parts = mean, vectors, rows, probes, probed, variance, outside
    return Components(*parts, bool(with_gaps), set_aside, notes, faint, plan.is_pooled)


def _used(plan: SurveyPlan, share: float, set_aside: Array, rows: Rows) -> Rows:
    """The usable runs that have any point."""
    numbers = np.setdiff1d(usable(any_value(rows), plan.inputs, False).numbers, set_aside)
    keep = np.isin(rows.numbers, numbers[row_uniforms(numbers, plan.seed + 2) < share])
    if len(plan.chosen) and not plan.is_pooled:
        rows = replace(rows, weight=rows.weights * np.where(np.isin(rows.numbers, plan.chosen), FAINT, 1))
    return rows if keep.all() else rows[keep]


def _well_filled(projected: Rows, basis: Basis) -> tuple[Rows, Array]:
    """The runs that lack little enough, with their coefficients, and their values at the probes."""
    doubt, count = projected.f[:, -1], len(basis.vectors)
    harmless = max(DOUBTFUL_SHARE * basis.variances.sum(), basis.noise * count / 2)
    rows = projected[doubt <= max(DOUBTFUL * np.median(doubt), harmless)]
    return replace(rows, f=rows.f[:, :count]), rows.f[:, count:-1]


def _uncorrelated(basis: Basis, rows: Rows) -> tuple[Array, Array, Rows]:
    """The mean, the vectors and the rows, after the turn within the basis that makes them principal components."""
    centre = np.average(rows.f, axis=0, weights=rows.weight)
    coefficients = rows.f - centre
    values, turn = eigenpairs(coefficients.T * rows.weights @ coefficients)
    turn = turn[:, values > ROUNDING * values[0]]
    vectors = turn.T @ basis.vectors
    signs = np.sign(vectors[np.arange(len(vectors)), np.abs(vectors).round(9).argmax(axis=1)])
    turn, vectors = turn * signs, vectors * signs[:, None]
    rows = replace(rows, f=coefficients @ turn, grad=None if rows.grad is None else turn.T @ rows.grad)
    return basis.mean + centre @ basis.vectors, vectors, rows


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
    is_dense, count = points <= MAX_DENSE_POINTS, int(np.clip(BASIS_VALUES // points, MIN_VECTORS, MAX_VECTORS))
    start = np.eye(points) if is_dense else np.random.default_rng(0).standard_normal((count, points))
    basis = Basis(mean, start, np.zeros(len(start)), 0.0)
    del start
    for step in [*[0.0] * (not is_dense), *(FILLING_NOISE if has_gaps else [0.0])]:
        product, total, weight = source(CovarianceProduct(basis))
        shift = total / weight * varies
        product = (product / weight - np.outer(basis.vectors @ shift, shift)) * varies
        if not np.isfinite(product).all():
            raise DistridgeError(f"Some values of {output} are too large to square. Mark failed runs with NaN instead.")
        _, variances, vectors = np.linalg.svd(product, full_matrices=False)
        vectors, variances = vectors[:count], variances[:count]
        # The least variances show the runs' own noise, which a filling must not amplify.
        noise = step and max(step * variances[0], 2 * float(np.quantile(variances[: runs - 1], 0.25)))
        basis = Basis(basis.mean + shift, vectors, variances, noise)
    kept = basis.variances > ROUNDING * basis.variances[0]
    return replace(basis, vectors=basis.vectors[kept] * varies, variances=basis.variances[kept])


def _notes(
    plan: SurveyPlan, share: float, set_aside: SetAside, rows: int, with_gaps: int, doubtful: int, defined: Array
) -> tuple[str, ...]:
    notes = [
        f"The {part} of these rows were set aside, as the other runs contradict them: "
        f"{listed(list(map(str, numbers)), LISTED_ROWS)}. keep_outliers=True keeps them."
        for part, numbers in vars(set_aside).items()
        if len(numbers)
    ]
    if share < 1:
        notes.append(f"A random {rows:,} of the {plan.rows:,} rows were used, as many as are kept in memory.")
    elif skipped := plan.rows - rows - len(set_aside.values):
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
