"""The runs of an exploration: a design, with a fit now and then to see whether they are enough."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from distridge.adaptive.emulators.emulator import Emulator
from distridge.adaptive.exploration.checks import FIRST_RUNS, MIN_GROWTH, MIN_STEP, Check, Checks
from distridge.adaptive.exploration.outcome import outcome, percent, runs_in_words
from distridge.adaptive.exploration.placing import REPEAT, UNCERTAINTY, Design, most_telling, noise_of, repeats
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

logger = logging.getLogger("distridge")

REPEATS, MAX_ROUNDS = 8, 4
# Outputs that never vary get half the budget, and at most this many runs, enough to meet what one draw in 20 does.
MAX_CONSTANT_RUNS = 60
# Beyond these a process costs more, and choosing points by one is not known to gain.
MAX_GUIDED_RUNS, MAX_GUIDED_INPUTS = 600, 30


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
        self._design, self._checks = Design(self.seed), Checks(self.tolerance)
        self._emulator: Emulator | None = None
        # The last model, with the number of finished runs that it saw; and the chosen points that await their turn.
        self._fitted: tuple[int, Any] = -1, None
        self._waiting: list[Array] | None = None

    def check(self, history: History) -> None:
        self._outputs(history)

    def propose(self, history: History, count: int, left: int) -> Proposal:
        if history.inputs.fixed.all():
            raise DistridgeError("every input is Fixed, so there is nothing to explore. Give one a distribution.")
        checks, runs = self._recalled(history), int(_telling(history).sum())
        if runs >= checks.next_size or (checks.is_reached and not history.pending.any() and runs > checks.runs):
            self._validate(history)
        if checks.is_reached or self._is_constant(history, left):
            count = 0
        elif checks.is_settled:
            # The next fit may be the last, so it is to see every run.
            count = min(count, max(0, checks.next_size - runs - int(history.pending.sum())))
        x, reasons, scores = self._points(history, count, left)
        return Proposal(x, reasons, scores, {"checks": list(checks.fits)})

    def progress(self, history: History) -> Progress | None:
        errors = fits[-1]["errors"] if (fits := self._recalled(history).fits) else {}
        if not (known := {name: error for name, error in errors.items() if error is not None}):
            return None
        worst = max(known, key=known.__getitem__)
        return Progress(f"error of {worst} {percent(known[worst])}, aiming at {percent(self.tolerance)}", known[worst])

    def result(self, history: History) -> Fitted:
        self._recalled(history)
        if self._fitted[0] != history.done.sum():
            self._validate(history)
        if isinstance(found := self._fitted[1], TooFewRowsError):
            raise TooFewRowsError(
                f"no model can be validated on {runs_in_words(history.done.sum())}. Raise budget and call again, "
                f"which keeps the runs so far. {FIRST_RUNS} that succeed are a good start."
            ) from found
        if isinstance(found, ConstantOutputError):
            raise ConstantOutputError(
                f"{found} If it varies only for rare inputs, plan more runs with extend and call again."
            ) from found
        models = [self._annotated(model) for model in _each(found)]
        return cast(Fitted, RidgeModels(models) if isinstance(found, Mapping) else models[0])

    def _outputs(self, history: History) -> list[str]:
        """The names of those that must meet the tolerance. None is known before a run is done."""
        output = self._options["output"]
        names = history.layout.names if output is None else output if isinstance(output, list | tuple) else [output]
        return [history.layout.find(name).name for name in names] if history.done.any() else []

    def _is_constant(self, history: History, left: int) -> bool:
        """Whether no output has varied, in enough runs to give up."""
        if history.done.sum() < np.clip((len(history) + left) // 2, FIRST_RUNS, MAX_CONSTANT_RUNS):
            return False
        outputs = (history.f[history.done, history.layout[name].columns] for name in self._outputs(history))
        return not any((np.fmin.reduce(f) < np.fmax.reduce(f)).any() for f in outputs)

    def _recalled(self, history: History) -> Checks:
        self._checks.fits = self._checks.fits or list(history.notes.get("checks", ()))
        return self._checks

    def _validate(self, history: History) -> None:
        """Fit all finished runs. If many came unvalidated, the earlier ones are fitted too."""
        checks, runs = self._checks, int(_telling(history).sum())
        checks.fits = [each for each in checks.fits if each["runs"] < runs]
        found, check = self._fit(history, runs)
        earlier = [runs // 2] * (2 * max(checks.runs, FIRST_RUNS) <= runs)
        if checks.settles(check) and not checks.fits:
            earlier.append(runs - max(MIN_STEP, round(MIN_GROWTH * runs)))
        checks.fits += [*(self._fit(history, size)[1] for size in earlier if size >= FIRST_RUNS), check]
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
            noise = min(noise_of(history, name), rmse or 0)
            # What a smooth output changes over a repeat's nudge is no noise.
            check["noise"][name] = noise / deviation if noise > (rmse or 0) / 10 else 0.0
            check["is_rough"][name] = bool(rmse and report.rmse > rmse / 4)
        check["guided"] = models[0].output if len(models) == 1 and _follows_a_process(models[0], history) else None
        return found, check

    def _points(self, history: History, count: int, left: int) -> tuple[Array, list[str], Array]:
        # Noise that was found and has not ended the campaign is measured more closely.
        rounds = min(1 + sum(any(each["noise"].values()) for each in self._checks.fits), MAX_ROUNDS)
        lacking = rounds * REPEATS - int(np.sum(history.reasons == REPEAT))
        if count and 0 < lacking <= left / 2 and self._checks.has_stalled:
            x, rows = repeats(history, min(count, lacking))
            return x, [REPEAT] * len(x), rows
        self._design.learn_failures(history, self._outputs(history))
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
        checks = self._checks
        output = checks.fits[-1]["guided"] if checks.fits and not checks.is_settled else None
        count = min(checks.next_size - int(_telling(history).sum() + history.pending.sum()), left) // 2
        if output is None or count < 2:
            return history.x[:0]
        self._emulator = self._emulator or Emulator(history.inputs)
        return most_telling(history, output, self._emulator, self._design, count)

    def _annotated(self, model: Any) -> Any:
        if (curve := self._checks.curve(model.output)) is None or not model.report.output_std:
            return model
        note = outcome(model.output, curve, self.tolerance)
        if curve.errors[-1] > self.tolerance:
            logger.warning("%s: %s", model.output, note)
        return replace(model, report=replace(model.report, learning_curve=curve, notes=(note, *model.report.notes)))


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
