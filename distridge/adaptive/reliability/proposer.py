"""The runs for an event's probability: a design, far points, points on the edge, and then importance sampling."""

from typing import NamedTuple

import numpy as np

from distridge.adaptive.conditions import Condition
from distridge.adaptive.design import first_design
from distridge.adaptive.history import History
from distridge.adaptive.proposer import Progress, Proposal
from distridge.adaptive.reliability import placing
from distridge.adaptive.reliability.assessment import Survey, Surveyor
from distridge.adaptive.reliability.estimate import Estimate
from distridge.adaptive.reliability.forecasts import BOUNDARY, FAR, IMPORTANCE, SURPRISE, Forecast
from distridge.adaptive.reliability.limit_state import needs_directions
from distridge.adaptive.reliability.pool import UNREACHED
from distridge.adaptive.reliability.result import ReliabilityResult, described
from distridge.data.reasons import UNCHOSEN
from distridge.errors import check_count
from distridge.numerics.arrays import Array

# Draws from the inputs' distribution: enough for a later `fit` to validate itself.
MIN_DESIGN, MAX_DESIGN = 8, 40
# The most of the budget for far points before the first fit, and the same where directions are learnt from values.
FAR_SHARE, DIRECTIONS_SHARE = 0.25, 0.4
SAMPLED_SHARE, MIN_SAMPLED = 0.25, 10
# Each fit plans runs as this share of those so far, within these limits.
GROUP_SHARE, MIN_GROUP, MAX_GROUP = 0.1, 3, 500
# A region may hide where the surrogate is sure. So this share of a group goes far out, and as many go near the most
# surprising runs. Either takes the second share if far points are lacking, or a run is unexplained.
SEARCH_SHARE, URGENT_SHARE = 0.2, 0.55
MAX_FORECASTS = 2000


class Planned(NamedTuple):
    z: Array
    reason: str
    forecast: Forecast | None = None


class Schedule(NamedTuple):
    """How many rows the campaign wants of each kind. Goals choose the `allowance`, which is all but the design."""

    design: int
    allowance: int
    far: int
    sampled: int

    @classmethod
    def of(cls, history: History, left: int) -> "Schedule":
        budget, inputs = len(history) + left, int(np.count_nonzero(~history.inputs.fixed))
        design = min(int(np.clip(budget // 12, MIN_DESIGN, MAX_DESIGN)), max(budget // 3, 1))
        allowance = budget - max(design, _counted(history, *UNCHOSEN))
        far = min(4 + 2 * min(inputs, 8), int(FAR_SHARE * (allowance + design)))
        if needs_directions(history.inputs, history.grad is not None):
            far = min(2 * inputs + 10, int(DIRECTIONS_SHARE * allowance))
        # Under noise, a run on the edge teaches no more than a sampled one, and the interval needs more of those.
        share = SAMPLED_SHARE * (2 if history.notes.get("is_noisy") else 1)
        return cls(design, allowance, far, min(max(MIN_SAMPLED, int(share * allowance)), (allowance + 1) // 2))


class Reliability:
    """Its notes hold the chosen rows' `forecasts`, and of the last fit `latest`, `is_noisy` and `directions`."""

    kind = "reliability"

    def __init__(self, event: str, seed: int = 0) -> None:
        self.event, self.seed = Condition.parse(event, "event"), check_count("seed", seed, 0)
        self.settings = {"event": str(self.event), "seed": self.seed}
        self._surveyor: Surveyor | None = None
        self._planned: list[Planned] = []

    def check(self, history: History) -> None:
        history.column(self.event.output)

    def propose(self, history: History, count: int, left: int) -> Proposal:
        surveyor = self._surveyor = self._surveyor or Surveyor(history, self.event)
        schedule, generator = Schedule.of(history, left), np.random.default_rng([self.seed, len(history)])
        notes = dict(history.notes)
        if (drawn := min(count, schedule.design - _counted(history, *UNCHOSEN))) > 0:
            design = first_design(history, drawn, self.seed, schedule.design)
            z = placing.far_points(surveyor.law, history.z, min(count - drawn, schedule.far), generator)
            x = np.vstack([design.x, history.inputs.valid(z)])
            return Proposal(x, design.reasons + [FAR] * len(z))
        if not self._planned and (far := _opening(surveyor, history, schedule, count)) is not None:
            self._planned = [Planned(z, FAR) for z in placing.far_points(surveyor.law, history.z, far, generator)]
        elif not self._planned:
            size = min(left, max(count, int(np.clip(GROUP_SHARE * len(history), MIN_GROUP, MAX_GROUP))))
            is_sampling = left <= schedule.sampled
            survey = surveyor.survey(history, generator, is_precise=is_sampling)
            notes |= {"latest": list(survey.estimate), "is_noisy": survey.pool.is_noisy, **surveyor.notes}
            can_sample = UNREACHED < survey.pool.probability < 1 - UNREACHED
            if is_sampling and can_sample:
                self._planned = _sampled(survey, left if left < 1.5 * size else size, generator)
            else:
                size = min(size, left - schedule.sampled) if can_sample else size
                lacks_far = _counted(history, FAR) < schedule.far
                self._planned = _searching(surveyor, survey, history, size, lacks_far, generator)
                self._planned += _sampled(survey, count - size, generator) if count > size else []
        planned, self._planned = self._planned[:count], self._planned[count:]
        # The forecast of a row that was never added must not be taken for its successor's.
        forecasts = {row: each for row, each in notes.get("forecasts", {}).items() if int(row) < len(history)}
        forecasts |= {str(row): list(each.forecast) for row, each in enumerate(planned, len(history)) if each.forecast}
        notes["forecasts"] = dict(sorted(forecasts.items(), key=lambda item: int(item[0]))[-MAX_FORECASTS:])
        z = np.array([each.z for each in planned]).reshape(-1, len(history.inputs))
        return Proposal(history.inputs.valid(z), [each.reason for each in planned], notes=notes)

    def progress(self, history: History) -> Progress | None:
        if not (latest := history.notes.get("latest")):
            return None
        found = Estimate(*latest)
        return Progress(f"P({self.event}) = {described(found)}", found.probability, (found.low, found.high))

    def result(self, history: History) -> ReliabilityResult:
        """It fits anew, so that a store gives the same answer whoever asks."""
        return Surveyor(history, self.event).verdict(history, np.random.default_rng(self.seed))


def _counted(history: History, *reasons: str) -> int:
    return int(np.isin(history.reasons, reasons).sum())


def _opening(surveyor: Surveyor, history: History, schedule: Schedule, count: int) -> int | None:
    """How many far points to give now, or None once the surrogate chooses."""
    is_ready = surveyor.can_learn(history) and history.pending.sum() <= 2 * history.done.sum()
    if is_ready and len(history) >= schedule.design + schedule.far:
        return None
    # Free workers go on with far points, unless that would use up the budget before anything is learnt.
    spare = max(schedule.far, schedule.allowance // 2) - _counted(history, FAR)
    return min(count, max(spare, 0)) if history.pending.any() or spare > 0 else count


def _searching(
    surveyor: Surveyor, survey: Survey, history: History, count: int, lacks_far: bool, generator: np.random.Generator
) -> list[Planned]:
    surprises, is_unexplained = survey.state.surprises()
    # In two inputs, the surrogate's own doubt finds what is left.
    share = URGENT_SHARE if lacks_far else SEARCH_SHARE * (len(history.inputs) > 2)
    far = int(share * count + generator.random())
    near = min(int((URGENT_SHARE if is_unexplained else SEARCH_SHARE) * count), count - far) if len(surprises) else 0
    planned = [Planned(z, FAR) for z in placing.far_points(surveyor.law, history.z, far, generator)]
    if near:
        planned += [
            Planned(z, SURPRISE) for z in placing.points_near(surveyor.law, history.z[surprises], near, generator)
        ]
    if count > len(planned):
        taken = history.z[history.pending | history.lacks(surveyor.event.output)]
        z = placing.edge_points(survey.state, survey.pool, survey.success, taken, count - len(planned), generator)
        forecasts = survey.state.forecast(z).tolist()
        planned += [Planned(one, BOUNDARY, Forecast(*own)) for one, own in zip(z, forecasts, strict=True)]
    # Whoever takes only the first few still gets each kind.
    return [planned[place] for place in generator.permutation(count)]


def _sampled(survey: Survey, count: int, generator: np.random.Generator) -> list[Planned]:
    pool, density = survey.pool, placing.importance_density(survey.pool, survey.success)
    rows = pool.drawn(density, count, generator)
    variance = float(pool.mass @ (pool.chance * (1 - pool.chance) / (density + 1e-300))) + 1e-300
    shared = pool.probability, pool.error * min(pool.probability, 1 - pool.probability), variance
    table = np.column_stack([survey.state.forecast(pool.z[rows]), 1 / density[rows], pool.chance[rows]]).tolist()
    return [Planned(z, IMPORTANCE, Forecast._make([*own, *shared])) for z, own in zip(pool.z[rows], table, strict=True)]
