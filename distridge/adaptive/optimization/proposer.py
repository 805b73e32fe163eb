"""The runs of an optimisation: a design, and then the points that promise most in one basin after another."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from distridge.adaptive.conditions import Condition
from distridge.adaptive.design import first_design
from distridge.adaptive.history import History
from distridge.adaptive.optimization.basins import Basins
from distridge.adaptive.optimization.beliefs import Beliefs, Believer
from distridge.adaptive.optimization.best_run import BestRun
from distridge.adaptive.optimization.region import Region
from distridge.adaptive.optimization.standings import START, Standings
from distridge.adaptive.planning import plain
from distridge.adaptive.proposer import Progress, Proposal
from distridge.analysis.surrogate import quantity
from distridge.errors import DistridgeError, check_count

# The runs of the first design, without gradients. With them, one run already shows the way.
MIN_DESIGN, USUAL_DESIGN, MAX_DESIGN = 3, 8, 12
# The last runs stay in the best basin: this share of the budget, up to this many.
CLOSING_SHARE, MAX_CLOSING = 0.1, 8
# A process takes roughness for noise too. Above this share of the runs' deviation, a repeat tells which it is.
SUSPECT_NOISE = 0.01


class Optimization:
    kind = "optimize"

    def __init__(
        self,
        *,
        minimize: str | None = None,
        maximize: str | None = None,
        constraints: Any = (),
        bounds: Any = None,
        noisy: bool | None = None,
        seed: int = 0,
    ) -> None:
        output = minimize if maximize is None else maximize
        if (minimize is None) == (maximize is None) or not isinstance(output, str):
            raise DistridgeError(
                f"Give one of minimize and maximize, with an output's name, got minimize={minimize!r} and "
                f"maximize={maximize!r}. The output of a function that returns one number is 'f'."
            )
        if not isinstance(noisy, bool | None):
            raise DistridgeError(f"noisy must be True, False or None, got {noisy!r}.")
        self.output, self.side = output, 1 if maximize is None else -1
        self.constraints, self.bounds = _conditions(constraints), bounds
        self.noisy, self.seed = noisy, check_count("seed", seed, 0)
        given = {"constraints": list(map(str, self.constraints)) or None, "bounds": _listed(bounds), "noisy": noisy}
        self.settings: dict[str, Any] = {"minimize" if maximize is None else "maximize": output}
        self.settings |= {name: value for name, value in given.items() if value is not None}
        self._believer: Believer | None = None
        self._spent: set[int] = set()

    def check(self, history: History) -> None:
        for name in (self.output, *(each.output for each in self.constraints)):
            history.column(name)

    def standings(self, history: History) -> Standings:
        return Standings(history, Region.of(history.inputs, self.bounds), self.output, self.side, self.constraints)

    def propose(self, history: History, count: int, left: int) -> Proposal:
        standings, generator = self.standings(history), np.random.default_rng([self.seed, len(history)])
        believer, budget = self._believer_of(history), len(history) + left
        size = min(int(np.clip(2 * len(history.inputs), USUAL_DESIGN, MAX_DESIGN)), max(budget // 3, MIN_DESIGN))
        size = size if history.rows(self.output).grad is None else 1
        if len(history) < size or np.count_nonzero(standings.is_whole & ~standings.is_lacking) < min(size, MIN_DESIGN):
            return self._design(standings, count, size, generator)
        beliefs = believer.beliefs(standings)
        basins = Basins(beliefs, self._is_noisy(standings), self._spent, generator)
        closing = budget - min(CLOSING_SHARE * budget, MAX_CLOSING)
        repeated = [standings.order[0]] if left <= len(history) and self._may_be_noisy(beliefs) else []
        turns = range(len(history) + len(repeated), len(history) + count)
        chosen = [point for turn in turns if (point := basins.next_point(turn, turn >= closing))]
        x = standings.region.x(np.reshape([point for point, _ in chosen], (-1, len(history.inputs))))
        reasons = ["repeat"] * len(repeated) + [reason for _, reason in chosen]
        return Proposal(np.vstack([history.x[repeated], x]), reasons)

    def progress(self, history: History) -> Progress | None:
        if not (standings := self.standings(history)).is_whole.any():
            return None
        if not standings.is_feasible.any():
            return Progress("no feasible run yet", np.nan)
        value = self.side * float(standings.costs[standings.order[0]])
        return Progress(f"best {self.output} {quantity(f'{value:.6g}', history.layout[self.output].unit)}", value)

    def result(self, history: History) -> BestRun:
        self.check(history)
        standings = self.standings(history)
        is_noisy = self._is_noisy(standings) and (standings.is_feasible & ~standings.is_lacking).any()
        return BestRun._of(standings, self._believer_of(history).beliefs(standings) if is_noisy else None)

    def _believer_of(self, history: History) -> Believer:
        self._believer = self._believer or Believer(history.inputs)
        return self._believer

    def _is_noisy(self, standings: Standings) -> bool:
        return standings.is_noisy if self.noisy is None else self.noisy

    def _may_be_noisy(self, beliefs: Beliefs) -> bool:
        """Whether noise, if that is what it is, would change the answer."""
        standings = beliefs.standings
        if self.noisy is not None or standings.repeats.size or (standings.history.reasons == "repeat").any():
            return False
        noise = max(posterior.noise for posterior in (beliefs.objective, *(each.posterior for each in beliefs.limits)))
        return bool(noise > SUSPECT_NOISE and (beliefs.ranking(True, 0.9)[:1] != standings.order[0]).any())

    def _design(self, standings: Standings, count: int, size: int, generator: np.random.Generator) -> Proposal:
        """Draws of the inputs, unless those may break the bounds or repeat each other."""
        history, region = standings.history, standings.region
        if self.bounds is None and region.is_smooth.any():
            return first_design(history, count, self.seed, size)
        points = region.x(region.spread(generator.random((4 * count + 64, len(history.inputs)))))
        first = np.sort(np.unique(np.vstack([history.x, points]), axis=0, return_index=True)[1]) - len(history)
        x = points[first[first >= 0][:count]]
        return Proposal(x, [START] * len(x))


def _listed(bounds: Any) -> Any:
    """As the store keeps them."""
    if isinstance(bounds, Mapping):
        return {name: _listed(each) for name, each in bounds.items()}
    listed = sorted(bounds, key=str) if isinstance(bounds, Set) else np.asarray(bounds, object).tolist()
    try:
        return plain(listed)
    except (AttributeError, TypeError):
        raise DistridgeError(
            f"bounds must hold numbers or labels, got {bounds!r:.80}. Write them like {{'depth': (0.8, 1.5)}}."
        ) from None


def _conditions(constraints: Any) -> list[Condition]:
    """From texts, or from triples such as ("lift", ">=", 0.3)."""

    def is_triple(given: Any) -> bool:
        return isinstance(given, tuple | list) and len(given) == 3 and str(given[1]) in (">", ">=", "<", "<=", "==")

    is_one = isinstance(constraints, str | Mapping) or is_triple(constraints) or not isinstance(constraints, Iterable)
    listed = [] if constraints is None else [constraints] if is_one else list(constraints)
    texts = [" ".join(map(str, each)) if is_triple(each) else each for each in listed]
    if equal := next((text for text in texts if isinstance(text, str) and "==" in text), None):
        raise DistridgeError(
            f"No run meets {equal!r} exactly. Give the constraint a tolerance, as two: 'lift >= 0.29', 'lift <= 0.31'."
        )
    return list(dict.fromkeys(Condition.parse(text, "A constraint") for text in texts))
