"""The call `explore`: runs until a model is accurate enough."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypedDict, cast

import numpy as np

from distridge.adaptive import loop
from distridge.adaptive.emulator import Emulator
from distridge.adaptive.exploration_points import REPEAT, UNCERTAINTY, Design, most_telling, noise_of, repeats
from distridge.adaptive.history import History
from distridge.adaptive.proposer import Progress, Proposal
from distridge.data.reasons import DESIGN, UNCHOSEN
from distridge.data.samples import Samples
from distridge.errors import (
    ConstantOutputError,
    DistridgeError,
    TooFewRowsError,
    check_choice,
    check_count,
    check_number,
)
from distridge.fitting import SEARCHES, fit
from distridge.learners import PROFILES
from distridge.numerics.arrays import Array
from distridge.results.fitted import Fitted
from distridge.results.model import RidgeModels
from distridge.validation.learning_curve import LearningCurve

logger = logging.getLogger("distridge")

FIRST_RUNS = 20
# From one fit to the next the runs grow by at least MIN_STEP, and by these shares.
MIN_STEP, MIN_GROWTH, MAX_GROWTH = 8, 0.12, 0.5
# Noise is measured once an error has fallen more slowly than this power of the runs, from at least so many.
STALLED_RATE, STALLED_RUNS = 0.3, 50
REPEATS, MAX_ROUNDS = 8, 4
# Noise ends the campaign if it is this many times the tolerance, and the error is within this many times the noise.
SURE_NOISE, NEAR_NOISE = 1.3, 1.5
# An error below this comes from the arithmetic, and no longer falls with the runs.
ROUNDING = 1e-10
# Beyond these a process costs more, and choosing points by one is not known to gain.
MAX_GUIDED_RUNS, MAX_GUIDED_INPUTS = 600, 30


class Check(TypedDict):
    """One fit, as the store keeps it. `errors` and `noise` are relative, and None is an output with no model yet.

    `is_rough` says that the model of an output misses its own runs too. `guided` names one to choose points for.
    """

    runs: int
    errors: dict[str, float | None]
    noise: dict[str, float]
    is_rough: dict[str, bool]
    guided: str | None


def explore(
    path: Any,
    simulator: Any,
    *,
    inputs: Any = None,
    tolerance: float,
    budget: int,
    batch: int | None = None,
    gradient: Any = False,
    output: str | list[str] | None = None,
    profile: str = "auto",
    search: str = "full",
    seed: int = 0,
    **options: Any,
) -> Fitted:
    """Add runs to a store until the validated error of its model is within `tolerance`, and give that model.

    Two fits in a row must meet the tolerance. The first of the model's `report.notes` says if the budget ended first,
    or if the simulator's noise sets a floor. The same call resumes, and so does one with a smaller tolerance.

    Args:
        path: of a new store, or of one whose runs are to be built on.
        simulator: as for `evaluate`.
        inputs: a mapping of names to distributions. Only a new store needs it.
        tolerance: for `report.validation_rmse` over `report.output_std`, of every output. 0.05 is 5%.
        budget: the most calls of the simulator, those already in the store included.
        batch: how many runs to keep going at once. By default, one for each worker.
        gradient: as for `evaluate`.
        output: a name or a list of them. By default, all.
        profile, search: as for `fit`.
        seed: for the design and the fits.
        options: the other arguments of `evaluate`, such as `scheduler` and `timeout`.

    Returns:
        What `fit` gives. Each model's `report.learning_curve.more_runs(0.01)` estimates what that tolerance would take.

    Example:
        >>> inputs = {"a": dr.Uniform(0, 1), "b": dr.Uniform(1, 2)}
        >>> model = dr.explore("runs.zarr", lambda x: x[0] * x[1], inputs=inputs, tolerance=0.01, budget=100)
        >>> model.report.validation_rmse < 0.01 * model.report.output_std
        True
    """
    goal = Exploration(tolerance=tolerance, output=output, profile=profile, search=search, seed=seed)
    return loop.answer(path, simulator, goal, inputs=inputs, budget=budget, batch=batch, gradient=gradient, **options)


class Exploration:
    """The proposer of `explore`, whose arguments these are."""

    kind = "explore"

    def __init__(
        self,
        *,
        tolerance: float,
        output: str | list[str] | None = None,
        profile: str = "auto",
        search: str = "full",
        seed: int = 0,
    ) -> None:
        if not 0 < check_number("tolerance", tolerance) < 1:
            raise DistridgeError(
                f"tolerance is a share of the output's deviation, above 0 and below 1, got {tolerance!r}. "
                "Use 0.05 for an error of 5%."
            )
        self.tolerance, self.seed = float(tolerance), check_count("seed", seed, 0)
        self._options: dict[str, Any] = {
            "output": output,
            "profile": check_choice("profile", profile, PROFILES),
            "search": check_choice("search", search, SEARCHES),
            "seed": self.seed,
        }
        self.settings = {"tolerance": self.tolerance, **self._options}
        self._design, self._checks = Design(self.seed), list[Check]()
        self._emulator: Emulator | None = None
        # The last model, with the number of finished runs that it saw; and the chosen points that await their turn.
        self._fitted: tuple[int, Any] = -1, None
        self._waiting: list[Array] | None = None

    def check(self, history: History) -> None:
        output = self._options["output"]
        for name in output if isinstance(output, list | tuple) else [output] * (output is not None):
            history.layout.find(name)

    def propose(self, history: History, count: int, left: int) -> Proposal:
        if history.inputs.fixed.all():
            raise DistridgeError("every input is Fixed, so there is nothing to explore. Give one a distribution.")
        self._recall(history)
        runs = int(_telling(history).sum())
        if runs >= self._next_size() or (self._is_reached() and not history.pending.any() and runs > self._runs()):
            self._validate(history)
        if self._is_reached():
            count = 0
        elif self._checks and self._is_settled(self._checks[-1]):
            # The next fit may be the last, so it is to see every run.
            count = min(count, max(0, self._next_size() - runs - int(history.pending.sum())))
        x, reasons, scores = self._points(history, count, left)
        return Proposal(x, reasons, scores, {"checks": list(self._checks)})

    def progress(self, history: History) -> Progress | None:
        self._recall(history)
        errors = self._checks[-1]["errors"] if self._checks else {}
        if not (known := {name: error for name, error in errors.items() if error is not None}):
            return None
        worst = max(known, key=known.__getitem__)
        return Progress(
            f"error of {worst} {_percent(known[worst])}, aiming at {_percent(self.tolerance)}", known[worst]
        )

    def result(self, history: History) -> Fitted:
        self._recall(history)
        if self._fitted[0] != history.done.sum():
            self._validate(history)
        if isinstance(found := self._fitted[1], TooFewRowsError):
            raise TooFewRowsError(
                f"no model can be validated on {_rounded(history.done.sum())}. Raise budget and call again, "
                f"which keeps the runs so far. {FIRST_RUNS} that succeed are a good start."
            ) from found
        if isinstance(found, DistridgeError):
            raise found
        models = [self._annotated(model) for model in _each(found)]
        return cast(Fitted, RidgeModels(models) if isinstance(found, Mapping) else models[0])

    def _recall(self, history: History) -> None:
        self._checks = self._checks or list(history.notes.get("checks", ()))

    def _runs(self) -> int:
        return self._checks[-1]["runs"] if self._checks else 0

    def _curve(self, name: str) -> LearningCurve | None:
        points = [(each["runs"], error) for each in self._checks if (error := each["errors"].get(name)) is not None]
        noise = self._checks[-1]["noise"].get(name, 0.0)
        return LearningCurve(tuple(n for n, _ in points), tuple(e for _, e in points), noise) if points else None

    def _is_at_floor(self, error: float, noise: float) -> bool:
        return noise > SURE_NOISE * self.tolerance and error <= NEAR_NOISE * noise

    def _unsettled(self, check: Check) -> list[str]:
        """The outputs that more runs should improve."""
        return [
            name
            for name, error in check["errors"].items()
            if error is None or not (error <= self.tolerance or self._is_at_floor(error, check["noise"][name]))
        ]

    def _is_settled(self, check: Check) -> bool:
        return bool(check["errors"]) and not self._unsettled(check)

    def _is_reached(self) -> bool:
        return len(self._checks) > 1 and all(map(self._is_settled, self._checks[-2:]))

    def _next_size(self) -> int:
        """At which to fit again: where the learning curves meet the tolerance, within the limits of a step."""
        if not self._checks:
            return FIRST_RUNS
        last, runs = self._checks[-1], self._runs()
        curves = [self._curve(name) for name in self._unsettled(last)] if last["errors"] else [None]
        wanted = max((curve.more_runs(self.tolerance) if curve else math.inf for curve in curves), default=0)
        return runs + max(MIN_STEP, round(np.clip(wanted, MIN_GROWTH * runs, MAX_GROWTH * runs)))

    def _validate(self, history: History) -> None:
        """Fit all finished runs. If many came unvalidated, the earlier ones are fitted too."""
        runs = int(_telling(history).sum())
        self._checks = [each for each in self._checks if each["runs"] < runs]
        found, check = self._fit(history, runs)
        earlier = [runs // 2] * (2 * max(self._runs(), FIRST_RUNS) <= runs)
        if self._is_settled(check) and not self._checks:
            earlier.append(runs - max(MIN_STEP, round(MIN_GROWTH * runs)))
        self._checks += [*(self._fit(history, size)[1] for size in earlier if size >= FIRST_RUNS), check]
        self._fitted, self._waiting = (int(history.done.sum()), found), None

    def _fit(self, history: History, runs: int) -> tuple[Any, Check]:
        """To the finished rows up to the last of so many telling ones. If they allow no model, it gives why."""
        used = history.done & (np.cumsum(telling := _telling(history)) - telling < runs + (runs == telling.sum()))
        f = np.where(used[:, None], history.f, np.nan)
        samples = Samples(history.x, f, history.grad, None, history.inputs, history.layout, reasons=history.reasons)
        check = Check(runs=runs, errors={}, noise={}, is_rough={}, guided=None)
        try:
            found = fit(samples, **self._options)
        except (ConstantOutputError, TooFewRowsError) as error:
            return error, check
        for model in (models := _each(found)):
            report, name, deviation = model.report, model.output, model.report.output_std or 1.0
            rmse = report.validation_rmse
            check["errors"][name] = None if rmse is None else rmse / deviation
            noise = min(noise_of(history, history.layout.find(name)), rmse or 0)
            # What a smooth output changes over a repeat's nudge is no noise.
            check["noise"][name] = noise / deviation if noise > (rmse or 0) / 10 else 0.0
            check["is_rough"][name] = bool(rmse and report.rmse > rmse / 4)
        check["guided"] = models[0].output if len(models) == 1 and _follows_a_process(models[0], history) else None
        return found, check

    def _has_stalled(self) -> bool:
        if len(self._checks) < 3 or self._runs() < STALLED_RUNS:
            return False
        last = self._checks[-1]
        curves = [self._curve(name) for name in self._unsettled(last) if last["is_rough"][name]]
        return any(curve and curve.rate < STALLED_RATE for curve in curves)

    def _points(self, history: History, count: int, left: int) -> tuple[Array, list[str], Array]:
        # Noise that was found and has not ended the campaign is measured more closely.
        rounds = min(1 + sum(any(each["noise"].values()) for each in self._checks), MAX_ROUNDS)
        lacking = rounds * REPEATS - int(np.sum(history.reasons == REPEAT))
        if count and 0 < lacking <= left / 2 and self._has_stalled():
            x, rows = repeats(history, min(count, lacking))
            return x, [REPEAT] * len(x), rows
        self._design.learn_failures(history)
        if count and self._waiting is None:
            self._waiting = list(self._chosen(history, left))
        # A chosen point follows each draw, so that half the runs can still validate.
        waiting, first = self._waiting or [], int(not len(history) or history.reasons[-1] != DESIGN)
        turns = np.arange(first, count, 2)[: len(waiting)]
        is_chosen = np.isin(np.arange(count), turns)
        x, scores = np.empty((count, len(history.inputs))), np.full(count, np.nan)
        x[~is_chosen], scores[~is_chosen] = self._design.next(history, count - len(turns))
        for turn in turns:
            x[turn] = waiting.pop(0)
        return x, np.where(is_chosen, UNCERTAINTY, DESIGN).tolist(), scores

    def _chosen(self, history: History, left: int) -> Array:
        """For half the runs until the next fit, or none."""
        output = self._checks[-1]["guided"] if self._checks and not self._is_settled(self._checks[-1]) else None
        count = min(self._next_size() - int(_telling(history).sum() + history.pending.sum()), left) // 2
        if output is None or count < 2:
            return history.x[:0]
        self._emulator = self._emulator or Emulator(history.inputs)
        return most_telling(history, output, self._emulator, self._design, count)

    def _annotated(self, model: Any) -> Any:
        if (curve := self._curve(model.output)) is None or not model.report.output_std:
            return model
        note = self._outcome(model.output, curve)
        if curve.errors[-1] > self.tolerance:
            logger.warning("%s: %s", model.output, note)
        return replace(model, report=replace(model.report, learning_curve=curve, notes=(note, *model.report.notes)))

    def _outcome(self, name: str, curve: LearningCurve) -> str:
        error, tolerance = curve.errors[-1], self.tolerance
        state = f"an error of {_percent(error)} from {curve.runs[-1]:,} runs"
        if error <= tolerance:
            is_confirmed = len(curve.errors) > 1 and curve.errors[-2] <= tolerance
            doubt = "" if is_confirmed else " It ended before a second fit could confirm that."
            more = curve.more_runs(error / 2) if error > ROUNDING else math.inf
            forecast = f" Half that error would take about another {_rounded(more)}." if more < math.inf else ""
            return f"Exploration met the tolerance of {_percent(tolerance)}, with {state}.{doubt}{forecast}"
        missed = f"Exploration did not meet the tolerance of {_percent(tolerance)}"
        if curve.noise >= tolerance:
            return (
                f"{missed}, nor would more runs: repeated runs scatter by about {_percent(curve.noise)} of the "
                f"deviation of {name}. That noise sets a floor, and it stopped at {state}. Raise the tolerance, or "
                "converge the simulator further."
            )
        if (more := curve.more_runs(tolerance)) < math.inf:
            return f"{missed}: the budget ended at {state}. Raise it by about {_rounded(more)}, and call again."
        trend = "has not been falling" if len(curve.runs) > 1 else "shows no trend yet"
        return f"{missed}: the budget ended at {state}. The error {trend}, so it is unknown how many more it takes."


def _telling(history: History) -> Array:
    """Marks the finished runs that spread over the inputs, by which the learning curve goes."""
    return history.done & np.isin(history.reasons, (*UNCHOSEN, UNCERTAINTY))


def _each(found: Any) -> list[Any]:
    return list(found.values()) if isinstance(found, Mapping) else [found]


def _follows_a_process(model: Any, history: History) -> bool:
    """Whether points that help a process of one number's values should help this model. They harm an expansion."""
    expansion = sum(member.weight for member in model.report.members if "expansion" in member.name)
    is_small = history.done.sum() <= MAX_GUIDED_RUNS and len(history.inputs) <= MAX_GUIDED_INPUTS
    return bool(is_small and expansion < 0.5 and history.grad is None and not history.layout.find(model.output).shape)


def _percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def _rounded(runs: float) -> str:
    count = float(f"{runs:.2g}")
    return f"{count:,.0f} run{'s' * (count != 1)}"
