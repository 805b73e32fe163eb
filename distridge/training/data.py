"""Standardised training data of one output, and its folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from distridge.errors import DistridgeError, TooFewRowsError
from distridge.numerics.arrays import Array
from distridge.numerics.neighbours import nearest
from distridge.reductions.outer_products import GradientSums, OuterProducts
from distridge.reductions.rows import Mapped, Reduce, Reduction, Rows, Summary
from distridge.training.groups import PROBES, condensed, find_groups, thinned
from distridge.training.levels import LevelProbes, Levels, find_levels
from distridge.training.sampling import distinct_points, group_ranks, subsample
from distridge.training.stencils import with_stencil_gradients

MIN_GROUPS = 5
# Up to this many groups there are ten folds, and then five.
FEW_GROUPS = 300
UNEVEN = 4
SAMPLE_ROWS, SAMPLE_ROWS_PER_INPUT = 4000, 60
# A goal often steps off from a draw. A row within this share of the least usual distance between draws gives it away.
KIN = 0.6


@dataclass(frozen=True, eq=False)
class Fold:
    train: "TrainingData"
    test: Rows


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Standard rows: normalised inputs less their mean, and an output of mean 0 and variance 1.

    Attributes:
        pilot: the rows in memory. They are all the `count` rows, of this total `weight`, or a random share.
        deviation: of each input, and 0 for a constant one.
        gradients: their sums over all rows, if any row has one.
        stored: a pass over all the rows.
        companions: the other outputs that are to have the same directions.
        levels: the inputs that take only a few values.
        rare: rows that are unlike the others, which `sample` must not miss.
        fold_count: in place of the usual number.
        whole_rows: for a fold, the `independent_rows` of the data that it was cut from.
        stored_range: the least and the greatest output, which the pilot may lack.
        ties: directions (m,) along which no run can move, as the sum of some inputs is constant.
        chosen: rows that are no draws from the inputs' distribution, and count in none of the above.
        unheld: once `with_chosen` has put those among the others, their numbers. No fold holds them out.
    """

    pilot: Rows
    count: int
    weight: float
    deviation: Array
    gradients: GradientSums | None
    stored: Reduce
    seed: int
    companions: Sequence["TrainingData"] = ()
    levels: Sequence[Levels] = ()
    rare: Rows | None = None
    fold_count: int | None = None
    whole_rows: float | None = None
    stored_range: tuple[float, float] | None = None
    ties: Sequence[Array] = ()
    chosen: Rows | None = None
    unheld: Array | None = None
    # What learners work out from these rows alone, for each other.
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def inputs(self) -> int:
        return len(self.deviation)

    @property
    def varying_inputs(self) -> int:
        return int(np.count_nonzero(self.deviation)) - len(self.ties)

    @cached_property
    def constant_axes(self) -> Array | None:
        axes = [*(np.arange(self.inputs) == np.flatnonzero(self.deviation == 0)[:, None]), *self.ties]
        return np.array(axes, float).T if axes else None

    @cached_property
    def without_derivative(self) -> Array:
        """Marks the inputs that vary, and whose derivative none of the pilot's gradients has."""
        return (self.deviation > 0) & ~self.pilot.known.any(axis=0) & (self.pilot.missing is not None)

    @cached_property
    def activity(self) -> Array:
        """Each input's mean squared derivative, or the others' mean where it has none. Without gradients, 1."""
        if self.gradients is None:
            return 1.0 * (self.deviation > 0)
        squares = self.gradients.matrix.diagonal()
        return np.where(self.without_derivative, squares[~self.without_derivative].mean(), squares)

    @cached_property
    def input_deviation(self) -> float:
        return float(np.sqrt(np.mean(self.deviation[self.deviation > 0] ** 2)))

    @property
    def is_in_memory(self) -> bool:
        return len(self.pilot) >= self.count

    @property
    def is_fold(self) -> bool:
        return self.whole_rows is not None

    @property
    def is_clustered(self) -> bool:
        """Whether the runs crowd in a few places, as an optimiser's do."""
        if self.pilot.group is None:
            return False
        sizes = np.unique(self.pilot.group, return_counts=True)[1]
        return bool(sizes.max() > UNEVEN * np.median(sizes))

    @property
    def output_range(self) -> tuple[float, float]:
        if self.is_in_memory or self.stored_range is None:
            return float(self.pilot.f.min()), float(self.pilot.f.max())
        return self.stored_range

    @property
    def has_costly_folds(self) -> bool:
        """Whether a fold is too much work to be cut into folds again."""
        return self.groups > FEW_GROUPS

    def reduce(self, reduction: Reduction[Summary], /) -> Summary:
        """A pass over all the rows."""
        return self.pilot.reduce(reduction) if self.is_in_memory else self.stored(reduction)

    def check_settings(self, dim: int | None, gradient_weight: float | None) -> None:
        if gradient_weight and self.gradients is None:
            raise DistridgeError(
                f"gradient_weight={gradient_weight:g} needs gradients, and no usable row has one. "
                "Provide grad, or leave gradient_weight out."
            )
        if (dim or 0) > self.varying_inputs:
            raise DistridgeError(
                f"dim must be at most the number of inputs that vary, {self.varying_inputs}, got {dim}."
            )

    def check_enough_values(self) -> None:
        if self.count < self.varying_inputs + 2:
            raise TooFewRowsError(
                f"without gradients, this needs at least {self.varying_inputs + 2} runs in {self.varying_inputs} "
                f"inputs, and there are {self.count} usable ones. Add runs or gradients, or use fit's default model."
            )

    def design_points(self) -> Array:
        """The pilot's points, in coordinates that keep their distances."""
        return self.pilot.x

    def with_design(self, stencils: bool = False) -> Self:
        """With related rows in groups, crowded ones sharing their weight, and levels found. `stencils` lets finite
        differences among the rows stand in for the gradients that they lack.
        """
        data = self
        if groups := find_groups(self.design_points()):
            rows = groups.applied_to(self.pilot)
            # Beyond the pilot the crowding is unknown, so the fit on all rows keeps their own weights.
            data = self.of_rows(rows) if self.is_in_memory else replace(self, pilot=rows)
            if stencils and self.is_in_memory and not self.gradients and (sloped := with_stencil_gradients(rows)):
                data = replace(data, pilot=sloped, gradients=sloped.reduce(OuterProducts()), stored=sloped.reduce)
        return replace(data, levels=find_levels(data.pilot.x, group_ranks(data.pilot, self.seed)))

    @cached_property
    def _spacings(self) -> Array:
        """From some of the draws to the nearest other."""
        points = distinct_points(self.sample.x[self.ranks >= 0])
        return nearest(points[:PROBES], points, skip=1)

    def with_chosen(self) -> Self:
        """What a learner sees: these rows and then the chosen ones, with the same folds of the first."""
        if not self.chosen:
            return self
        chosen = thinned(self.chosen, float(np.median(self._spacings)))
        pilot, stored, sums = followed_by(self.pilot, chosen), self.stored, self.gradients
        if chosen.grad is not None and chosen.grad_weights.any():
            own = chosen.reduce(OuterProducts())
            sums = OuterProducts().merge(sums.without_groups(), own) if sums else own if own.outer.any() else None
        low, high = self.output_range
        data = replace(
            self,
            pilot=pilot if sums else _values_alone(pilot),
            count=self.count + len(chosen),
            weight=self.weight + float(chosen.weights.sum()),
            deviation=np.where(self.deviation > 0, self.deviation, pilot.x.std(axis=0) * (np.ptp(pilot.x, axis=0) > 0)),
            gradients=sums,
            stored=lambda reduction: reduction.merge(stored(reduction), chosen.reduce(reduction)),
            companions=[other.with_chosen() for other in self.companions],
            rare=self.rare and followed_by(self.rare, chosen)[: len(self.rare)],
            stored_range=(min(low, chosen.f.min()), max(high, chosen.f.max())),
            chosen=None,
            unheld=chosen.numbers,
        )
        sample = data.pilot if self.sample is self.pilot else followed_by(self.sample, chosen)
        vars(data).update(sample=sample, ranks=np.append(self.ranks, np.full(len(chosen), -1)))
        return data

    def weighing_chosen(self, factor: float) -> "TrainingData":
        """With the weights of the `unheld` rows multiplied."""
        if self.unheld is None or factor == 1:
            return self
        change = partial(_weighing, self.unheld, factor)
        lost = float(self.pilot.weights.sum() - change(self.pilot).weights.sum())
        companions = [other.weighing_chosen(factor) for other in self.companions]
        return self.mapped(change, weight=self.weight - lost, companions=companions)

    def of_rows(self, rows: Rows) -> Self:
        """These rows alone, in the same coordinates."""
        sums, weight = self._gradient_sums(rows), float(rows.weights.sum())
        return replace(self, pilot=rows, count=len(rows), weight=weight, gradients=sums, stored=rows.reduce, rare=None)

    def _gradient_sums(self, rows: Rows) -> GradientSums | None:
        has_some = self.gradients and rows.grad is not None and rows.grad_weights.any()
        return rows.reduce(OuterProducts()) if has_some else None

    def mapped(self, change: Callable[[Rows], Rows], **changes: Any) -> "TrainingData":
        """Every row changed alike. The gradients' sums are then those of the pilot. `changes` are other fields."""
        pilot, stored, rare = change(self.pilot), self.stored, self.rare and change(self.rare)
        sums = self._gradient_sums(pilot)
        own = {each.name: getattr(self, each.name) for each in fields(TrainingData) if each.init}
        own |= {"pilot": pilot, "gradients": sums, "rare": rare, "stored": lambda inner: stored(Mapped(inner, change))}
        own["chosen"] = self.chosen and change(self.chosen)
        data = TrainingData(**own | changes)
        # These go by the rows' positions, and must stay the same rows.
        vars(data).update(sample=pilot if self.sample is self.pilot else change(self.sample), ranks=self.ranks)
        return data

    @cached_property
    def without_gradients(self) -> "TrainingData":
        return self.mapped(_values_alone) if self.gradients else self

    def along(self, directions: Array) -> "TrainingData":
        """With the coordinates along these orthonormal directions as the inputs. Only whole gradients stay."""
        deviation = (self.pilot.x @ directions).std(axis=0)
        return self.mapped(partial(_along, directions), deviation=deviation, companions=(), levels=(), ties=())

    @cached_property
    def sample(self) -> Rows:
        """Enough of the rows to choose and validate a model by."""
        rows = subsample(self.pilot, max(SAMPLE_ROWS, SAMPLE_ROWS_PER_INPUT * self.inputs), self.seed)
        if self.rare is None:
            return rows
        rows = rows[~np.isin(rows.numbers, self.rare.numbers)]
        share = rows.weights.sum() / (self.weight - self.rare.weights.sum())
        group = None if rows.group is None else rows.group.max() + 1 + np.arange(len(self.rare))
        rare = replace(self.rare, weight=share * self.rare.weights, group=group)
        return Rows.join([replace(rows, weight=rows.weights), rare])

    @cached_property
    def ranks(self) -> Array:
        """Of each row's group in `sample`, in a random order. The `unheld` rows have -1."""
        if self.unheld is None:
            return group_ranks(self.sample, self.seed)
        ranks, is_draw = np.full(len(self.sample), -1), ~np.isin(self.sample.numbers, self.unheld)
        ranks[is_draw] = group_ranks(self.sample[is_draw], self.seed)
        return ranks

    @property
    def groups(self) -> int:
        """How many unrelated runs of `sample` can be held out."""
        return int(self.ranks.max()) + 1

    @cached_property
    def independent_rows(self) -> float:
        """How many runs `sample` is worth to a fit, where a crowd of near twins is one."""
        rows = self.sample
        if rows.group is None:
            return self.groups + (0 if self.unheld is None else int(np.sum(self.ranks < 0)))
        return len(condensed(rows))

    @property
    def unit_weight(self) -> float:
        """The mean weight of a run, the scale on which smoothing is searched."""
        return float(self.sample.weights.sum()) / self.independent_rows

    @cached_property
    def level_probes(self) -> LevelProbes | None:
        gapped = [levels for levels in self.levels if not levels.is_discrete]
        return LevelProbes(gapped, distinct_points(self.sample.x)) if gapped else None

    @cached_property
    def folds(self) -> list[Fold]:
        """Of `sample`. Each row is held out once, together with its group."""
        if self.groups < (2 if self.is_fold else MIN_GROUPS):
            where = f" at {self.groups} unrelated points" if self.groups < len(self.sample) else ""
            raise TooFewRowsError(
                f"{self.count} usable runs{where} are not enough to hold some out for validation. Add runs, or "
                "give dim, degree, gradient_weight and smoothing."
            )
        count = min(self.groups, self.fold_count or (10 if self.groups <= FEW_GROUPS else 5))
        return [self.split(self.ranks % count == fold) for fold in range(count)]

    @property
    def fold_order(self) -> Array:
        """The places in `sample` of the held-out rows, one fold after another."""
        order = np.argsort(self.ranks % len(self.folds), kind="stable")
        return order[self.ranks[order] >= 0]

    def _is_kin(self, rows: Rows, held: Rows) -> Array:
        return nearest(rows.x, held.x) < KIN * np.quantile(self._spacings, 0.1)

    def split(self, held: Array) -> Fold:
        """`sample` without the rows that `held` marks, and those rows. Chosen rows near them are in neither."""
        test, whole = self.sample[held & (self.ranks >= 0)], self.whole_rows or self.independent_rows
        chosen = self.chosen and self.chosen[~self._is_kin(self.chosen, test)]
        if self.unheld is not None:
            held = np.where(self.ranks < 0, self._is_kin(self.sample, test), held)
        others = [other.sample[~np.isin(other.sample.numbers, test.numbers)] for other in self.companions]
        parts = zip(self.companions, others, strict=True)
        companions = [replace(other.of_rows(rows), whole_rows=whole) for other, rows in parts if len(rows) > 1]
        train = self.of_rows(self.sample[~held])
        return Fold(replace(train, companions=companions, fold_count=5, whole_rows=whole, chosen=chosen), test)


def followed_by(rows: Rows, chosen: Rows) -> Rows:
    """Either may lack the weights, groups or gradients that the other has."""

    def filled(part: Rows) -> Rows:
        if part.grad is None and not (rows.grad is None and chosen.grad is None):
            part = replace(part, grad=np.zeros_like(part.x), has_grad=np.zeros(len(part), bool))
        return replace(part, weight=part.weights)

    group = None if rows.group is None else rows.group.max() + 1 + np.arange(len(chosen))
    return Rows.join([filled(rows), replace(filled(chosen), group=group)])


def _weighing(numbers: Array, factor: float, rows: Rows) -> Rows:
    return replace(rows, weight=rows.weights * np.where(np.isin(rows.numbers, numbers), factor, 1))


def _values_alone(rows: Rows) -> Rows:
    return replace(rows, grad=None, has_grad=None)


def _along(directions: Array, rows: Rows) -> Rows:
    if rows.grad is None:
        return replace(rows, x=rows.x @ directions)
    whole = np.all(rows.known, axis=1)
    grad = rows.grad @ directions * whole[:, None]
    return replace(rows, x=rows.x @ directions, grad=grad, has_grad=None if whole.all() else whole)
