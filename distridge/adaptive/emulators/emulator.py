"""A Gaussian process that follows a campaign: several kinds compete, and each starts from where it last was."""

import numpy as np

from distridge.adaptive.emulators.kinds import FULL_SIZE, SETTINGS_SIZE, Kind, Training, kinds_for
from distridge.adaptive.emulators.posterior import OutputScale, Posterior
from distridge.errors import DistridgeError
from distridge.models.categories import Encoding
from distridge.models.gp.likelihood import CONSTANT, Noise, Parameters, Prior
from distridge.models.gp.parameters import Bends, Fixed
from distridge.models.gp.posterior import GaussianProcess
from distridge.models.warps import Warp
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace
from distridge.reductions.rows import Rows

MAX_INPUTS = 2000
OUTPUT_BEND = (0.4, 6.0)
WARM_ITERATIONS, COLD_ITERATIONS = 40, 100
# Each kind also starts cold whenever the rows have grown by this factor, in case it is in a poor optimum.
RESTART_GROWTH = 1.3
# A kind whose cost is above the best one's by this, and by half its extra cost, waits for the next cold start.
OUT_OF_THE_RUNNING = 25.0
# Learnt directions can fit the runs well and be wrong. So they are also judged by their forecasts of new runs: the
# weight of a forecast's loss falls by MEMORY with each later run, and the fit's cost has the weight EVIDENCE.
MEMORY, EVIDENCE = 0.92, 0.2
# An emulator that begins with this many runs first forecasts the last few from the others.
REPLAYED_SIZES, REPLAYED = range(24, 200), 8


class Emulator:
    """Of one output. It learns which inputs, or which directions, matter, and if it `warps`, the output's scale."""

    def __init__(self, inputs: InputSpace, *, warps: bool = True, hope: float = 0.0) -> None:
        if len(inputs) > MAX_INPUTS:
            raise DistridgeError(
                f"A goal takes at most {MAX_INPUTS:,} inputs, got {len(inputs):,}. Find the ones that matter with "
                "active_subspace, and leave the others out."
            )
        self.encoding, self._warps, self._hope = encoding_of(inputs), warps, hope
        self._parameters: dict[str, Parameters] = {}
        self._costs: dict[str, float] = {}
        self._restarted_at, self._leader = 0, ""
        # Both by whether a kind learns directions: the best such kind's last posterior, and its forecasts' loss.
        self._rivals: dict[bool, Posterior] = {}
        self._losses = {False: 0.0, True: 0.0}
        self._seen: set[bytes] = set()

    def update(self, rows: Rows, priority: Array | None = None, *, learn: bool = True) -> Posterior:
        """From rows with normalised inputs and physical outputs. Where there are too many, those of the highest
        `priority` (N,) count, by default the latest. `learn=False` keeps the last settings, which is far quicker.
        """
        order = np.arange(len(rows))[::-1] if priority is None else np.argsort(-priority, kind="stable")
        training = Training.of(rows[order], self.encoding, self._hope)
        kinds = kinds_for(training)
        if not learn and self._leader in kinds:
            return self._posterior(self._leader, kinds[self._leader], training)
        if not self._seen and len(rows) in REPLAYED_SIZES and any(kind.rank for kind in kinds.values()):
            earlier = Training.of(rows[:-REPLAYED], self.encoding, self._hope)
            self._learn(rows[:-REPLAYED], earlier, kinds_for(earlier))
        self._judge_forecasts(rows)
        return self._learn(rows, training, kinds)

    def _judge_forecasts(self, rows: Rows) -> None:
        """Unless an earlier row has changed, which voids them."""
        is_new = np.array([key not in self._seen for key in _keys(rows)])
        if len(self._rivals) < 2 or not is_new.any() or not self._seen <= set(_keys(rows)):
            return
        new = rows[is_new]
        for family, posterior in self._rivals.items():
            self._losses[family] = MEMORY ** len(new) * self._losses[family] + posterior.surprise(new.x, new.f).sum()

    def _learn(self, rows: Rows, training: Training, kinds: dict[str, Kind]) -> Posterior:
        restarts = len(rows) >= RESTART_GROWTH * self._restarted_at
        self._restarted_at, self._seen = len(rows) if restarts else self._restarted_at, set(_keys(rows))
        observations, costs = training.observations(*SETTINGS_SIZE), dict[str, float]()
        for name, kind in kinds.items():
            is_cold = restarts or name not in self._parameters
            if not is_cold and costs and not self._is_in_the_running(name, kind):
                continue
            prior, last = self._prior(kind, training), self._parameters.get(name)
            fits = [] if last is None else [prior.learn(observations, last, WARM_ITERATIONS)]
            if is_cold or not np.isfinite(fits[0].cost):
                start: Parameters = {}
                if kind.rank:
                    best = min(costs, key=costs.__getitem__)
                    process = self._posterior(best, kinds[best], training).process
                    start = kind.start_along(process.gradient(observations.rows.x))
                fits.append(prior.learn(observations, start, COLD_ITERATIONS))
            fit = min(fits, key=lambda each: each.cost)
            self._parameters[name], costs[name] = fit.parameters, fit.cost + kind.extra_cost
        names = {bool(kinds[name].rank): name for name in sorted(costs, key=costs.__getitem__, reverse=True)}
        self._rivals = {family: self._posterior(name, kinds[name], training) for family, name in names.items()}
        leading = min(names, key=lambda family: EVIDENCE * costs[names[family]] + self._losses[family])
        self._costs, self._leader = costs, names[leading]
        return self._rivals[leading]

    def _is_in_the_running(self, name: str, kind: Kind) -> bool:
        behind = self._costs.get(name, np.inf) - min(self._costs.values())
        return behind <= OUT_OF_THE_RUNNING + kind.extra_cost / 2 or any(p.name == name for p in self._rivals.values())

    def _prior(self, kind: Kind, training: Training) -> Prior:
        straight = Warp.of_output(training.rows.f.min(), training.rows.f.max())
        return Prior(kind.kernels, Noise(), None, Bends(straight, *OUTPUT_BEND) if self._warps else Fixed(straight))

    def _posterior(self, name: str, kind: Kind, training: Training) -> Posterior:
        values, observations = (
            self._prior(kind, training).values(self._parameters[name]),
            training.observations(*FULL_SIZE),
        )
        sites, observed, _ = observations.warped(None, values["output"])
        kernels, noise = tuple(values[part] for part in kind.kernels), observations.noise(values["noise"])
        process = GaussianProcess.conditioned(kernels, CONSTANT, sites, observed, noise, consulted=FULL_SIZE[0])
        scale = OutputScale(training.centre, training.spread, values["output"])
        return Posterior(process, scale, self.encoding, process.factor, training.rows.x[:0], name)


def _keys(rows: Rows) -> list[bytes]:
    return [row.tobytes() for row in np.column_stack([rows.x, rows.f])]


def encoding_of(inputs: InputSpace) -> Encoding | None:
    columns = np.flatnonzero(inputs.categorical).tolist()
    if not columns:
        return None
    counts = [len(inputs.labels[column] or ()) for column in columns]
    positions = [(np.arange(n) - inputs.centre[c]) * inputs.gain[c] for c, n in zip(columns, counts, strict=True)]
    return Encoding(tuple(columns), tuple(positions), np.concatenate([np.full(n, 1 / n) for n in counts]))
