"""From a campaign's runs to its surrogate, and from that to a verdict."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from distridge.adaptive.conditions import Condition
from distridge.adaptive.emulators.failures import success_chance
from distridge.adaptive.history import History
from distridge.adaptive.reliability import estimate
from distridge.adaptive.reliability.estimate import Estimate
from distridge.adaptive.reliability.forecasts import FAR, Record
from distridge.adaptive.reliability.limit_state import LimitState, LimitStateLearner
from distridge.adaptive.reliability.pool import DOUBT, UNREACHED, Pool
from distridge.adaptive.reliability.regions import FailureRegion, failure_regions
from distridge.adaptive.reliability.result import ReliabilityResult, ReliabilityStatus
from distridge.data.reasons import UNCHOSEN
from distridge.numerics.arrays import Array
from distridge.numerics.law import Law

MIN_RUNS = 4
# A confirmed interval's ends differ by at most this factor, in odds.
WIDEST = 2.0
# An unconfirmed one has at least this standard error of its log odds: a factor of 2 either way.
UNCONFIRMED_ERROR = 0.35
# Where runs succeed less often than this, the surrogate is unchecked. That may hold this share of the event.
FAILING, MAX_UNCHECKED = 0.3, 0.1


@dataclass(frozen=True, eq=False)
class Survey:
    """A surrogate of a campaign so far, and its pool. `success` (T,) is the chance that a run gives an output there."""

    state: LimitState
    pool: Pool
    success: Array
    record: Record
    surrogate: Estimate

    @cached_property
    def estimate(self) -> Estimate:
        return estimate.combined(self.surrogate, self.record.sampled())


class Surveyor:
    """Keeps the fits warm from one survey to the next."""

    def __init__(self, history: History, event: Condition) -> None:
        self.event, self.law = event, Law.of(history.inputs)
        directions = history.notes.get("directions")
        self._learner = LimitStateLearner(history.inputs, event, directions and np.linalg.qr(directions)[0])

    @property
    def notes(self) -> dict[str, Any]:
        """What a later surveyor starts from."""
        directions = self._learner.directions
        return {} if directions is None else {"directions": directions.round(7).tolist()}

    def can_learn(self, history: History) -> bool:
        values = history.rows(self.event.output).f
        return len(values) >= MIN_RUNS and values.min() < values.max()

    def survey(self, history: History, generator: np.random.Generator, is_precise: bool) -> Survey:
        rows, record = history.rows(self.event.output), Record.of(history, self.event)
        state = self._learner.update(rows, np.isin(history.reasons[rows.numbers], (*UNCHOSEN, FAR)))
        state = replace(state, inflation=record.inflation)
        pool = Pool.of(state, self.law, generator, is_precise)
        surrogate = estimate.of_surrogate(state, pool, record.recent, generator)
        success = success_chance(history, history.lacks(self.event.output))(pool.z).clip(1e-3)
        return Survey(state, pool, success, record, surrogate)

    def verdict(self, history: History, generator: np.random.Generator) -> ReliabilityResult:
        values = history.values(self.event.output)
        met, known = self.event.holds(values), ~np.isnan(values)
        found = drawn = _counted(met[known & np.isin(history.reasons, UNCHOSEN)])
        status, regions = ReliabilityStatus.BUDGET_TOO_SMALL, tuple[FailureRegion, ...]()
        survey = self.survey(history, generator, is_precise=True) if self.can_learn(history) else None
        sampled = Record.of(history, self.event).sampled()
        if survey is not None:
            found, status = _judged(survey)
            # A store may have enough plain draws of a common event.
            agrees = drawn.low <= found.probability <= drawn.high
            if status is ReliabilityStatus.BUDGET_TOO_SMALL and agrees and _is_narrow(drawn):
                found, status = drawn._replace(probability=found.probability), ReliabilityStatus.CONFIRMED
            if met.any() and survey.pool.probability > UNREACHED:
                regions = failure_regions(survey.pool, self.law, history, met, generator)
        if not known.any():
            status = ReliabilityStatus.RUNS_FAILED
        if not 0 < met.sum() < known.sum():
            bound = _counted(met[known])
            found = _holding(found, bound) if survey else bound
            if status is not ReliabilityStatus.RUNS_FAILED:
                status = ReliabilityStatus.ALWAYS_MET if met.any() else ReliabilityStatus.NEVER_MET
        return ReliabilityResult(
            event=str(self.event),
            probability=found.probability,
            interval=(found.low, found.high),
            status=status,
            regions=regions,
            surrogate=survey.surrogate if survey else None,
            sampled=sampled and estimate.of_sampled(sampled),
            runs=int(np.sum(~history.pending)),
            met=int(met.sum()),
            failed=int(history.lacks(self.event.output).sum()),
        )


def _counted(met: Array) -> Estimate:
    """Clopper and Pearson's interval, for independent draws."""
    hits, misses, tail = int(met.sum()), int((~met).sum()), (1 - estimate.LEVEL) / 2
    low = special.betaincinv(hits, misses + 1, tail) if hits else 0
    high = special.betaincinv(hits + 1, misses, 1 - tail) if misses else 1
    return Estimate(hits / max(len(met), 1), float(low), float(high))


def _is_narrow(found: Estimate) -> bool:
    return bool(estimate.DEVIATIONS * sum(found.errors) <= np.log(WIDEST))


def _holding(*parts: Estimate) -> Estimate:
    """The first, with an interval that holds them all."""
    return Estimate(parts[0].probability, min(part.low for part in parts), max(part.high for part in parts))


def _judged(survey: Survey) -> tuple[Estimate, ReliabilityStatus]:
    found, sampled, pool = survey.estimate, survey.record.sampled(), survey.pool
    status, parts = ReliabilityStatus.CONFIRMED, [found]
    if (
        sampled is None
        or sampled.runs < estimate.MIN_SAMPLED
        or estimate.disagreement(survey.surrogate, sampled) > estimate.CONTRADICTED
        or survey.state.surprises()[1]
    ):
        # Neither estimate has earned trust, so the interval holds both, and the surrogate's errors are doubted.
        status, errors = ReliabilityStatus.BUDGET_TOO_SMALL, DOUBT * np.array(survey.surrogate.errors)
        parts.append(Estimate.around(survey.surrogate.probability, *np.maximum(errors, UNCONFIRMED_ERROR)))
        parts += [estimate.of_sampled(sampled)] if sampled else []
    elif not _is_narrow(found):
        status, parts = ReliabilityStatus.BUDGET_TOO_SMALL, [found, survey.surrogate]
    elif survey.surrogate.probability > found.high:
        # Runs that were sampled before a region was found hardly ever fall in it, and their error does not show that.
        parts.append(survey.surrogate)
    _, low, high = _holding(*parts)
    unchecked = pool.mass * (survey.success < FAILING)
    inside = float(unchecked @ pool.chance)
    possibly = float(unchecked @ special.ndtr(pool.margin / pool.spread + 2 * DOUBT))
    if possibly > MAX_UNCHECKED * found.probability > 0:
        status = ReliabilityStatus.RUNS_FAILED
    return Estimate(found.probability, max(low - inside, 0), min(high + possibly - inside, 1)), status
