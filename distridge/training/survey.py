"""One output's rows after the first pass: their scaling, what was left out, and the training data."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from distridge.errors import ConstantOutputError, DistridgeError, TooFewRowsError
from distridge.numerics.arrays import Array
from distridge.numerics.markers import Marker
from distridge.numerics.names import listed
from distridge.numerics.space import InputSpace
from distridge.reductions.extremes import Beyond, gradient_norms, without
from distridge.reductions.outer_products import OuterProducts
from distridge.reductions.rows import Mapped, Reduce, Reduction, Rows, Summary
from distridge.reductions.standard import OnStandardRows, Scaling
from distridge.reductions.survey import Findings, Pilot, Survey
from distridge.training.data import TrainingData, followed_by
from distridge.training.failure_markers import is_failure_marker, marked_rows, output_marker
from distridge.training.outliers import FENCE, GAP, Ordinary, SetAside, contradicted, has_gap
from distridge.training.stand_ins import StandIns, without_incomplete

# With more inputs than this, C is never formed.
MAX_DENSE_INPUTS = 1000
PILOT_VALUES = 5_000_000
WIDE_PILOT_ROWS = 64
# Fewer draws than this cannot stand for the inputs' distribution. Of more chosen rows, a random share is used.
MIN_DRAWS, MAX_CHOSEN = 8, 3000
MORE_DRAWS = "Add draws from it with dr.extend(path, 20), and evaluate them."


@dataclass(frozen=True)
class SurveyPlan:
    """What is known of the rows before they are read, and what to gather from them.

    `groups` is the number of random groups in which C is summed. `screen` looks for rows that the others contradict.

    `chosen` numbers the rows that are no draws from the inputs' distribution. They are kept apart, unless there are
    fewer than `least_draws` others: then the plan `is_pooled`, and no statistic of its rows means anything.
    """

    output: str
    rows: int
    inputs: InputSpace
    physical_gradients: bool
    has_gradients: bool
    seed: int
    pilot_rows: int
    pilot_gradients: bool
    screen: bool
    groups: int = 1
    chosen: Array = field(default_factory=lambda: np.empty(0, np.intp))
    least_draws: int = MIN_DRAWS
    is_pooled: bool = False

    def pooled(self, draws: int) -> "SurveyPlan":
        """A model's error is then estimated over the declared inputs, by the distance from the runs."""
        if not (self.inputs.declared.all() and self.has_dense_matrix):
            raise TooFewRowsError(
                f"{few_draws(draws, self.output)}, and the chosen runs say nothing of it. {MORE_DRAWS}"
                + " Or declare every input." * self.has_dense_matrix
            )
        return replace(self, is_pooled=True, screen=False)

    def hidden(self, set_aside: SetAside) -> SetAside:
        """The rows that no pass is to see."""
        return set_aside if self.is_pooled or not len(self.chosen) else set_aside | SetAside(self.chosen)

    @property
    def has_dense_matrix(self) -> bool:
        return len(self.inputs) <= MAX_DENSE_INPUTS

    def outer_products(self) -> OuterProducts:
        if 1 < self.rows <= self.groups:
            return OuterProducts(self.rows, row_per_group=True)
        return OuterProducts(self.groups, self.seed)

    def pilot(self, inputs: int, usable_rows: int) -> Pilot:
        wanted = min(self.pilot_rows, PILOT_VALUES // inputs)
        if inputs > MAX_DENSE_INPUTS:
            # Such rows serve only the checks. The fit gets a pilot of its own, inside the leading span.
            wanted = min(wanted, max(WIDE_PILOT_ROWS, PILOT_VALUES // 10 // inputs))
        # Keeping a few more rows is cheaper than the passes that it saves.
        share = 1 if usable_rows <= 1.5 * wanted else wanted / usable_rows
        return Pilot(share, self.seed, self.has_gradients and (self.pilot_gradients or inputs > MAX_DENSE_INPUTS))


@dataclass(frozen=True, eq=False)
class Surveyed:
    """`source` is a pass over the rows as they are stored, and `data` holds them as standard rows.
    The `marker` is a value of the output that may stand for a failed run. `of_chosen` has what was found of the
    chosen rows, if any is usable.
    """

    plan: SurveyPlan
    source: Reduce
    set_aside: SetAside
    findings: Findings
    scaling: Scaling
    data: TrainingData
    marker: Marker | None = None
    of_chosen: Findings | None = None

    @property
    def chosen_rows(self) -> int:
        return self.of_chosen.rows if self.of_chosen else 0

    @property
    def draws(self) -> int:
        return self.findings.rows - self.chosen_rows * self.plan.is_pooled

    @property
    def least(self) -> float:
        """Of the output, in all the rows."""
        return float(min(found.f.low[0] for found in (self.findings, self.of_chosen) if found))

    def kept(self, reduction: Reduction[Summary], /) -> Summary:
        """A pass over the stored rows that were not set aside, or kept apart as chosen."""
        return _kept(self.source, self.plan.hidden(self.set_aside), reduction)

    def without(self, more: SetAside) -> "Surveyed":
        """Surveyed again."""
        return survey(self.source, replace(self.plan, screen=False), self.set_aside | more)

    def scaled_like(self, other: "Surveyed") -> "Surveyed":
        """With another output's scaling of the undeclared inputs."""
        old, new = self.scaling, replace(self.scaling, inputs=other.scaling.inputs)
        stretch = old.inputs.spread * new.inputs.gain
        steepen = np.divide(new.gradient_gain, old.gradient_gain, out=0 * stretch, where=old.gradient_gain > 0)
        data = self.data

        def scaled(rows: Rows) -> Rows:
            return replace(rows, x=rows.x * stretch, grad=None if rows.grad is None else rows.grad * steepen)

        data = replace(
            data,
            pilot=scaled(data.pilot),
            chosen=data.chosen and scaled(data.chosen),
            deviation=data.deviation * stretch,
            gradients=data.gradients and data.gradients.scaled(steepen),
            stored=partial(_standard, self.kept, new),
        )
        return replace(self, scaling=new, data=data)


def few_draws(draws: int, output: str) -> str:
    if draws >= MIN_DRAWS:
        return f"{output} is the same in all {draws:,} runs that were drawn from the inputs' distribution"
    return f"only {draws} usable run{' was' if draws == 1 else 's were'} drawn from the inputs' distribution"


def survey(source: Reduce, plan: SurveyPlan, set_aside: SetAside | None = None) -> Surveyed:
    """The first pass, and one for any chosen rows. It is made again if it finds rows to set aside."""
    set_aside = set_aside or SetAside()
    kept, count = partial(_kept, source, plan.hidden(set_aside)), len(plan.inputs)
    outer_products = plan.outer_products() if plan.has_gradients and plan.has_dense_matrix else None
    pilot = plan.pilot(count, plan.rows)
    found = kept(Survey(plan.inputs, plan.physical_gradients, outer_products, pilot))
    if (wanted := plan.pilot(count, max(1, found.rows))).share > 2 * pilot.share:
        # Most rows were unusable, as in a campaign that has just begun, so the pilot came out too small.
        found = kept(Survey(plan.inputs, plan.physical_gradients, outer_products, wanted))
    of_chosen = _of_chosen(partial(_kept, source, set_aside), plan)
    if (
        of_chosen
        and not plan.is_pooled
        and plan.least_draws
        and (found.rows < plan.least_draws or not found.f.deviation[0])
    ):
        return survey(source, plan.pooled(found.rows), set_aside)
    _check_inputs(found, plan)
    inputs = plan.inputs.standardised(found.x.mean, found.x.deviation)
    complete = (found.with_gradients if plan.has_gradients else found.rows) == plan.rows
    # Stored gradients may hold anything for a fixed input.
    complete &= not found.partial_gradients and not (plan.has_gradients and inputs.fixed.any())
    # The output keeps its units until it is known to hold no garbage.
    scaling = Scaling(inputs, plan.physical_gradients, found.x.mean, 0.0, 1.0, complete)
    rows = scaling.of_usable(Rows.join(found.pilot))
    chosen = scaling.of_usable(Rows.join(of_chosen.pilot)) if of_chosen and not plan.is_pooled else None
    if (marker := output_marker(rows)) and plan.screen and is_failure_marker(marker, rows):
        return survey(source, plan, set_aside | SetAside(marked_rows(source, marker)))
    if plan.screen and (garbage := _screened(rows, chosen, found, scaling, kept)):
        return survey(source, replace(plan, screen=False), set_aside | garbage)
    _check_output(found, plan)
    scaling = replace(scaling, f_mean=float(found.f.mean[0]), f_std=float(found.f.deviation[0]))
    rows, gradients = replace(rows, f=(rows.f - scaling.f_mean) / scaling.f_std), None
    if found.partial_gradients and found.gradients and not found.gradients.outer.any():
        # The output may well depend on the inputs without a derivative alone.
        found = replace(found, with_gradients=0, partial_gradients=0, gradients=None)
    if not found.with_gradients:
        rows = replace(rows, grad=None, has_grad=None)
    elif rows.grad is not None:
        np.multiply(rows.grad, 1 / scaling.f_std, out=rows.grad)
    if found.gradients and found.gradients.rows:
        gradients = found.gradients.scaled(scaling.gradient_gain)
        if not 0 < (trace := np.trace(gradients.matrix)) < np.inf:
            raise DistridgeError(
                f"The gradients of {plan.output} are {'too large to square' if trace else 'all zero'}, though "
                "its values vary. Correct grad, mark missing gradients as NaN, or leave grad out."
            )
    deviation, stored = found.x.deviation * inputs.gain, partial(_standard, kept, scaling)
    data = TrainingData(rows, found.rows, found.f.weight, deviation, gradients, stored, plan.seed)
    low, high = ((end[0] - scaling.f_mean) / scaling.f_std for end in (found.f.low, found.f.high))
    if of_chosen and chosen:
        chosen, of_chosen = scaling.of_usable(Rows.join(of_chosen.pilot)), replace(of_chosen, pilot=[])
    data = _with_stand_ins(replace(data, stored_range=(low, high), ties=_ties(inputs), chosen=chosen), plan)
    if not plan.has_dense_matrix and (drop := without_incomplete(data.pilot)):
        return survey(lambda reduction: source(Mapped(reduction, drop)), plan, set_aside)
    return Surveyed(plan, source, set_aside, replace(found, pilot=[], gradients=None), scaling, data, marker, of_chosen)


def _of_chosen(kept: Reduce, plan: SurveyPlan) -> Findings | None:
    if not len(plan.chosen):
        return None
    pilot = replace(plan.pilot(len(plan.inputs), plan.rows), share=MAX_CHOSEN / len(plan.chosen))
    found = kept(Mapped(Survey(plan.inputs, plan.physical_gradients, None, pilot), partial(_numbered, plan.chosen)))
    return found if found.rows else None


def _numbered(numbers: Array, rows: Rows) -> Rows:
    return rows[np.isin(rows.numbers, numbers)]


def _ties(inputs: InputSpace) -> list[Array]:
    """Shares on a log scale have a constant sum too, but not along a direction."""
    groups = [group for group in map(list, inputs.shares) if not inputs.logarithmic[group].any()]
    return [inputs.spread * np.isin(np.arange(len(inputs)), group) for group in groups]


def _with_stand_ins(data: TrainingData, plan: SurveyPlan) -> TrainingData:
    if not plan.has_dense_matrix:
        if (lacking := data.without_derivative | ~(plan.inputs.continuous | plan.inputs.fixed)).any():
            raise DistridgeError(
                f"With more than {MAX_DENSE_INPUTS:,} inputs each needs its derivative, and {plan.output} has none for "
                f"{named(plan.inputs, lacking)}. Fit the runs of each value of a discrete input separately."
            )
    elif data.gradients and (stand_ins := StandIns.of(data.pilot)):
        data = data.mapped(stand_ins)
        return replace(data, gradients=data.reduce(plan.outer_products()).plus(stand_ins.unexplained))
    return data


def _kept(source: Reduce, set_aside: SetAside, reduction: Reduction[Summary]) -> Summary:
    return source(
        Mapped(reduction, partial(without, set_aside.values, set_aside.gradients)) if set_aside else reduction
    )


def _standard(kept: Reduce, scaling: Scaling, reduction: Reduction[Summary]) -> Summary:
    return kept(OnStandardRows(reduction, scaling))


def _screened(pilot: Rows, chosen: Rows | None, found: Findings, scaling: Scaling, kept: Reduce) -> SetAside:
    """The rest of the store is read only if the totals show that it holds something unlike the pilot."""
    ordinary = Ordinary.of(pilot)
    if len(pilot) < found.rows and _may_hold_garbage(pilot, found, scaling, ordinary):
        count = max(WIDE_PILOT_ROWS, PILOT_VALUES // pilot.x.shape[1] // 4)
        # Also those that stand out less, which may lead up to the others.
        beyond = Beyond(ordinary.centre, FENCE / GAP * ordinary.reach, FENCE / GAP * ordinary.steepness, count)
        extremes = _standard(kept, scaling, beyond).rows
        pilot = pilot if extremes.grad is not None else replace(pilot, grad=None, has_grad=None)
        pilot = Rows.join([pilot[~np.isin(pilot.numbers, extremes.numbers)], extremes])
    if not chosen:
        return contradicted(pilot, ordinary, pilot.numbers[:0])
    return contradicted(followed_by(pilot, chosen), ordinary, chosen.numbers)


def _may_hold_garbage(pilot: Rows, found: Findings, scaling: Scaling, ordinary: Ordinary) -> bool:
    # More rows can only narrow the gaps among the pilot's values and the extremes of all.
    offsets = (np.append(pilot.f, [found.f.low[0], found.f.high[0]]) - ordinary.centre) / ordinary.reach
    if has_gap(offsets) or has_gap(-offsets):
        return True
    if pilot.grad is None or ordinary.steepness == np.inf:
        return False
    if found.gradients is None:
        return True
    norms = gradient_norms(pilot.grad)
    if has_gap(norms / ordinary.steepness):
        return True
    mean_square = found.gradients.matrix.diagonal() @ scaling.gradient_gain**2
    return not mean_square < 1.2 * np.average(norms**2, weights=pilot.grad_weights)


def _check_inputs(found: Findings, plan: SurveyPlan) -> None:
    if found.rows < 2:
        raise TooFewRowsError(
            f"{found.rows} of {plan.rows} have finite inputs, a finite value of {plan.output} "
            "and a positive weight. Add runs, or evaluate those that are planned."
        )
    if not np.isfinite(found.x.scatter).all():
        raise DistridgeError("Some values of x are too large to square. Mark failed runs with NaN instead.")
    if not found.x.deviation.any():
        raise DistridgeError(f"Every input is constant in all {found.rows:,} rows. Check that x is the right array.")


def _check_output(found: Findings, plan: SurveyPlan) -> None:
    if not np.isfinite(found.f.scatter).all():
        raise DistridgeError("Some values of f are too large to square. Mark failed runs with NaN instead.")
    if not found.f.deviation[0]:
        error = ConstantOutputError(
            f"The output {plan.output} is constant ({found.f.mean[0]:g} in all {found.rows:,} rows), so no "
            "direction matters. Check that f is the right column."
        )
        error.value = float(found.f.mean[0])
        raise error


def named(inputs: InputSpace, chosen: Array) -> str:
    return listed([inputs.names[column] for column in np.flatnonzero(chosen)], 8)
