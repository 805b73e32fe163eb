"""The runs for an event's probability: a design, far points, points on the edge, and then importance sampling."""

from typing import Any, NamedTuple

import numpy as np

from distridge.adaptive.conditions import Condition
from distridge.adaptive.design import first_design
from distridge.adaptive.history import UNCHOSEN, History
from distridge.adaptive.proposer import Progress, Proposal
from distridge.adaptive.reliability import planning
from distridge.adaptive.reliability.assessment import Survey, Surveyor, lacks_output
from distridge.adaptive.reliability.estimate import Estimate
from distridge.adaptive.reliability.forecasts import BOUNDARY, FAR, IMPORTANCE, SURPRISE, Forecast, Record
from distridge.adaptive.reliability.limit_state import needs_directions
from distridge.adaptive.reliability.pool import UNREACHED
from distridge.adaptive.reliability.result import ReliabilityResult, described
from distridge.errors import check_count
from distridge.numerics.arrays import Array

# Draws from the inputs' distribution: enough for a later `fit` to validate itself.
MIN_DESIGN, MAX_DESIGN = 8, 40
# The shares of the budget for far points before the first fit, at most, and for importance sampling.
FAR_SHARE, SAMPLED_SHARE, MIN_SAMPLED = 0.25, 0.25, 10
# Each fit plans runs as this share of those so far, within these limits.
GROUP_SHARE, MIN_GROUP, MAX_GROUP = 0.1, 3, 500
# While the edge is learnt, far points go on at this share, as a region may hide where the surrogate is sure.
SEARCH_SHARE = 0.2
# As many go near the most surprising runs, or this share while one of those is unexplained.
UNEXPLAINED_SHARE = 0.6
MAX_FORECASTS = 2000


class Planned(NamedTuple):
    z: Array
    reason: str
    forecast: Forecast | None = None


class Reliability:
    """Its notes hold the chosen rows' `forecasts`, and the last fit's `latest` estimate, `is_noisy` and `directions`."""

    kind = "reliability"

    def __init__(self, event: str, seed: int = 0) -> None:
        self.event, self.seed = Condition.parse(event, "event"), check_count("seed", seed, 0)
        self.settings = {"event": str(self.event), "seed": self.seed}
        self._surveyor: Surveyor | None = None
        self._planned: list[Planned] = []

    def check(self, history: History) -> None:
        history.column(self.event.output)

    def propose(self, history: History, count: int, left: int) -> Proposal:
        self._surveyor = self._surveyor or self._new_surveyor(history)
        budget, notes = len(history) + left, self._notes(history)
        design = min(int(np.clip(budget // 12, MIN_DESIGN, MAX_DESIGN)), max(budget // 3, 1))
        if (missing := design - np.isin(history.reasons, UNCHOSEN).sum()) > 0:
            return first_design(history, min(count, int(missing)), self.seed, design)
        if not self._planned:
            self._planned = self._plan(self._surveyor, history, count, left, notes)
        planned, self._planned = self._planned[:count], self._planned[count:]
        # A forecast of a row that was never added must not be taken for its successor's.
        forecasts = {row: each for row, each in notes["forecasts"].items() if int(row) < len(history)}
        forecasts |= {str(row): list(p.forecast) for row, p in enumerate(planned, len(history)) if p.forecast}
        notes["forecasts"] = dict(sorted(forecasts.items(), key=lambda item: int(item[0]))[-MAX_FORECASTS:])
        z = np.array([each.z for each in planned]).reshape(-1, len(history.inputs))
        return Proposal(planning.physical(history.inputs, z), [each.reason for each in planned], notes=notes)

    def progress(self, history: History) -> Progress | None:
        if not (latest := self._notes(history).get("latest")):
            return None
        found = Estimate(*latest)
        return Progress(f"P({self.event}) = {described(found)}", found.probability, (found.low, found.high))

    def result(self, history: History) -> ReliabilityResult:
        """It fits anew, so that a store gives the same answer whoever asks."""
        record = Record.of(history, self.event, self._notes(history)["forecasts"])
        return self._new_surveyor(history).verdict(history, record, np.random.default_rng(self.seed))

    def _notes(self, history: History) -> dict[str, Any]:
        return {"forecasts": {}} | history.notes

    def _new_surveyor(self, history: History) -> Surveyor:
        directions = self._notes(history).get("directions")
        return Surveyor(history, self.event, self.seed, directions and np.linalg.qr(directions)[0])

    def _plan(
        self, surveyor: Surveyor, history: History, count: int, left: int, notes: dict[str, Any]
    ) -> list[Planned]:
        generator = np.random.default_rng([self.seed, len(history)])

        def far(count: int) -> list[Planned]:
            return [Planned(z, FAR) for z in planning.far_points(surveyor.law, history.z, count, generator)]

        drawn = int(np.isin(history.reasons, UNCHOSEN).sum())
        allowance, width = len(history) + left - drawn, int(np.count_nonzero(~history.inputs.fixed))
        has_directions = needs_directions(history.inputs, history.grad is not None)
        wanted = min(4 + 2 * min(width, 8), int(FAR_SHARE * (allowance + MIN_DESIGN)))
        if has_directions:
            wanted = min(2 * width + 10, int(1.6 * FAR_SHARE * allowance))
        if (missing := wanted - np.sum(history.reasons == FAR)) > 0:
            return far(min(int(missing), count))
        if not surveyor.can_learn(history) or history.pending.sum() > 2 * history.done.sum():
            # Free workers go on with far points, unless that would use up the budget before anything is learnt.
            spare = int(2 * FAR_SHARE * allowance - np.sum(history.reasons == FAR))
            return far(min(count, max(spare, 0)) if history.pending.any() else count)

        size = min(left, max(count, int(np.clip(GROUP_SHARE * len(history), MIN_GROUP, MAX_GROUP))))
        # Under noise, a run on the edge teaches no more than a sampled one, and the interval needs more of those.
        share = SAMPLED_SHARE * (2 if notes.get("is_noisy") else 1)
        searching = left - min(max(MIN_SAMPLED, int(share * allowance)), allowance // 2)
        record = Record.of(history, self.event, notes["forecasts"])
        survey = surveyor.survey(history, record, generator, is_precise=searching <= 0)
        notes["latest"], notes["is_noisy"] = list(survey.estimate), survey.pool.is_noisy
        if surveyor.learner.directions is not None:
            notes["directions"] = surveyor.learner.directions.round(7).tolist()
        if searching <= 0 and UNREACHED < survey.pool.probability < 1 - UNREACHED:
            return _sampled(survey, left if left < 1.5 * size else size, generator)
        size = min(size, searching) if searching > 0 else size
        surprises, is_unexplained = survey.state.surprises()
        scouts = int(SEARCH_SHARE * size + generator.random()) * (width > 2)
        near = int((UNEXPLAINED_SHARE if is_unexplained else SEARCH_SHARE) * size) * bool(len(surprises))
        taken = history.z[history.pending | lacks_output(history, self.event)]
        z = planning.edge_points(survey.state, survey.pool, survey.success, taken, size - scouts - near, generator)
        forecasts = survey.state.forecast(z).tolist() if len(z) else []
        planned = [Planned(one, BOUNDARY, Forecast(*each)) for one, each in zip(z, forecasts, strict=True)]
        if near:
            planned += [
                Planned(z, SURPRISE) for z in planning.points_near(surveyor.law, history.z[surprises], near, generator)
            ]
        return planned + far(scouts)


def _sampled(survey: Survey, count: int, generator: np.random.Generator) -> list[Planned]:
    pool, density = survey.pool, planning.importance_density(survey.pool, survey.success)
    rows = pool.drawn(density, count, generator)
    variance = float(pool.mass @ (pool.chance * (1 - pool.chance) / (density + 1e-300))) + 1e-300
    shared = pool.probability, pool.error * min(pool.probability, 1 - pool.probability), variance
    table = np.column_stack([survey.state.forecast(pool.z[rows]), 1 / density[rows], pool.chance[rows]]).tolist()
    return [Planned(z, IMPORTANCE, Forecast(*own, *shared)) for z, own in zip(pool.z[rows], table, strict=True)]
