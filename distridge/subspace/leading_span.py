"""A feature map for wide problems: inputs and gradients become their coordinates along C's leading eigenvectors."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace
from distridge.reductions.extremes import without
from distridge.reductions.rows import Mapped, Reduce, Reduction, Rows, Summary
from distridge.reductions.standard import Scaling, usable
from distridge.reductions.survey import Pilot, Survey
from distridge.subspace.lanczos import Leading, applied, leading_eigenpairs
from distridge.training.data import Fold, TrainingData
from distridge.training.survey import MAX_DENSE_INPUTS, Surveyed

DEFAULT_RANK = 20
FOLDS = 5
RANDOM_DIRECTIONS = 32


@dataclass(frozen=True, eq=False, kw_only=True)
class SpanData(TrainingData):
    """Training data in the coordinates of `span` (m, k), which was learnt from its gradients."""

    surveyed: Surveyed
    span: Array

    @property
    def has_costly_folds(self) -> bool:
        return True

    def design_points(self) -> Array:
        """Along random directions. The span was learnt from the rows, so some stand out in it and the rest crowd."""
        directions = np.random.default_rng(self.seed).standard_normal((len(self.span), RANDOM_DIRECTIONS))
        return self._read(_in_span(self.surveyed, directions), self.pilot.numbers, False).x

    def _read(self, stored: Reduce, numbers: Array, gradients: bool) -> Rows:
        rows = Rows.join(stored(Pilot(1.0, self.seed, gradients, np.sort(numbers))))
        order = np.argsort(rows.numbers)
        return rows[order[np.searchsorted(rows.numbers[order], numbers)]]

    def with_design(self, stencils: bool = False) -> "SpanData":
        # A level of a feature is none of an input.
        return replace(super().with_design(stencils), levels=())

    def split(self, held: Array) -> Fold:
        """A held-out gradient has shaped the span, and can give its own row away. So each fold has a span made of
        its own gradients: one step of subspace iteration from the whole span.
        """
        surveyed, sample = self.surveyed, self.sample
        fold = super().split(held)
        hidden = fold.test.numbers

        def training_rows(reduction: Reduction[Summary], /) -> Summary:
            return surveyed.kept(Mapped(reduction, partial(without, hidden[:0], hidden)))

        image = applied(training_rows, replace(surveyed.scaling, all_finite=False), self.span.T).product
        # Where few gradients span fewer directions, the rest of the features are zero.
        vectors, sizes, _ = np.linalg.svd(image.T, full_matrices=False)
        stored = _in_span(_with_all_rows(surveyed), vectors * (sizes > 1e-12 * sizes[0]))
        numbers = np.append(sample.numbers, self.chosen.numbers) if self.chosen else sample.numbers
        read = self._read(stored, np.sort(numbers), sample.grad is not None)

        def moved(rows: Rows) -> Rows:
            return replace(read[np.searchsorted(read.numbers, rows.numbers)], weight=rows.weight, group=rows.group)

        train, chosen = moved(fold.train.pilot), fold.train.chosen
        data = TrainingData(train, len(train), self.weight, self.deviation, self.gradients, stored, self.seed)
        data = replace(data.of_rows(train), chosen=chosen and moved(chosen), unheld=self.unheld)
        return Fold(replace(data, fold_count=FOLDS, whole_rows=self.independent_rows), moved(fold.test))


def _with_all_rows(surveyed: Surveyed) -> Surveyed:
    """Its passes see the chosen rows too."""
    return replace(surveyed, plan=replace(surveyed.plan, is_pooled=True))


def leading(surveyed: Surveyed, rank: int) -> Leading:
    found = leading_eigenpairs(surveyed.kept, surveyed.scaling, rank, surveyed.plan.seed)
    if found is None:
        raise DistridgeError(
            f"With more than {MAX_DENSE_INPUTS} inputs, {surveyed.plan.output} needs gradients that are finite and "
            "not all zero. Provide grad, or use fewer inputs."
        )
    return found


def in_span(surveyed: Surveyed, span: Array) -> SpanData:
    """One pass."""
    plan, rank, stored = surveyed.plan, span.shape[1], _in_span(surveyed, span)
    found = stored(
        Survey(InputSpace.of(None, rank), False, plan.outer_products(), plan.pilot(rank, surveyed.data.count))
    )
    arguments = (
        Rows.join(found.pilot),
        found.rows,
        found.f.weight,
        found.x.deviation,
        found.gradients,
        stored,
        plan.seed,
    )
    data = SpanData(*arguments, fold_count=FOLDS, stored_range=surveyed.data.stored_range, surveyed=surveyed, span=span)
    if not (chosen := surveyed.data.chosen):
        return data
    grad, has_grad = np.asarray(chosen.grad) @ span, chosen.grad_weights > 0
    return replace(data, chosen=replace(chosen, x=chosen.x @ span, grad=grad, has_grad=has_grad))


def _in_span(surveyed: Surveyed, span: Array) -> Reduce:
    scaling = surveyed.scaling
    scaled = span * scaling.inputs.gain[:, None], span * scaling.gradient_gain[:, None]
    return lambda reduction: surveyed.kept(Mapped(reduction, partial(_coordinates, scaling, *scaled)))


def _coordinates(scaling: Scaling, for_x: Array, for_grad: Array, rows: Rows) -> Rows:
    """Of stored rows. The span is scaled in their place, which spares a wide copy of them."""
    rows = usable(rows, scaling.inputs, scaling.physical_gradients, scaling.all_finite)
    x, f = rows.x @ for_x - scaling.x_mean @ for_x, (rows.f - scaling.f_mean) / scaling.f_std
    # Among so many derivatives, a few that are missing count as zero.
    has_grad = None if rows.has_grad is None else rows.grad_weights > 0
    return replace(rows, x=x, f=f, grad=None if rows.grad is None else rows.grad @ for_grad, has_grad=has_grad)
