"""All that the page holds: the goal's result, each output's section, and the inputs."""

import logging
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from distridge.adaptive.reading import read_history
from distridge.analysis.surrogate import UnreliableModelWarning
from distridge.campaign.report import status
from distridge.data.goal_store import Goal, GoalBook
from distridge.data.location import Location
from distridge.data.objects import Objects
from distridge.data.samples import Samples
from distridge.errors import DistridgeError
from distridge.fitting import fit
from distridge.plot.failed_runs import is_campaign, locate
from distridge.report import distrust, figures, goals, influence, inputs
from distridge.report.calibration import of_posterior
from distridge.report.sections import Section, section
from distridge.results.findings import percent, relative_error
from distridge.training.survey import MORE_DRAWS

logger = logging.getLogger("distridge")


def contents(
    source: Any, samples: Samples, models: Mapping[str, Any], posterior: Any, scheduler: Any
) -> dict[str, Any]:
    """The template's values. `models` has the outputs to report on, each with its model or None."""
    outcomes = [] if posterior is None else [of_posterior(posterior, samples.inputs)]
    goal = _goal_of(source)
    # Only the answer of `explore` is a model of all the runs.
    stands_alone = bool(goal and goal.kind != "explore")
    sections, refused = _sections(source, samples, models, stands_alone, scheduler)
    fits = [each.model for each in sections]
    ends = [end for model in fits for end in (model.visited.low, model.visited.high)]
    if goal:
        campaign, history = status(source), read_history(source)
        known = outcomes.pop() if outcomes and goal.kind == "calibrate" else None
        found, ends = goals.outcome(campaign, history, known), list(history.x[~history.pending])
        if campaign.failed and not sections:
            failures = locate(source, 0, scheduler)
            drawn = [*found.figures, *figures.of_failures(failures)]
            found = replace(found, doubts=[*found.doubts, distrust.of_failures(failures)], figures=drawn)
        outcomes.insert(0, found)
    elif not sections:
        raise next(iter(refused.values()))
    for name, reason in refused.items():
        logger.log(logging.INFO if stands_alone else logging.WARNING, "The report has no model of %s. %s", name, reason)
    space, reached = fits[0].inputs if fits else samples.inputs, np.reshape(ends, (-1, len(samples.inputs)))
    ranges = reached.min(axis=0, initial=np.inf), reached.max(axis=0, initial=-np.inf)
    shares = {each.model.output: each.sensitivities.ranking for each in sections if not each.model.cautions}
    doubts = [each.doubts for each in sections]
    common = [doubt for doubt in doubts[0] if all(doubt in own for own in doubts)] if len(doubts) > 1 else []
    return {
        "outcomes": outcomes,
        "stands_alone": stands_alone,
        "sections": sections,
        "common_doubts": common,
        "refused": refused,
        "sharing": influence.sharing(fits),
        "dependence": inputs.dependence(space, fits),
        "inputs": inputs.listing(space, *ranges, shares),
        "ties": inputs.ties(space),
    }


def _goal_of(source: Any) -> Goal | None:
    """Without reading the runs, as `status` would."""
    if not is_campaign(source):
        return None
    location = Location.of(source)
    return GoalBook.read(Objects.of(location.open_group(), location)).present


def _sections(
    source: Any, samples: Samples, models: Mapping[str, Any], only_if_sound: bool, scheduler: Any
) -> tuple[list[Section], dict[str, DistridgeError]]:
    """Those that can be made, and why the others cannot. Beside a goal's own answer, a poor model only confuses."""
    sections, refused = [], {}
    for name, given in models.items():
        try:
            model = given or fit(samples, output=name, scheduler=scheduler)
            if only_if_sound and not given and model.cautions and (error := relative_error(model)):
                raise DistridgeError(
                    f"The runs were chosen for the goal, and over the inputs' distribution their best model errs by "
                    f"{percent(error)} of the standard deviation. {MORE_DRAWS}"
                )
            # The page says so itself.
            with warnings.catch_warnings(action="ignore", category=UnreliableModelWarning):
                sections.append(section(source, samples, model, scheduler))
        except DistridgeError as error:
            refused[name] = error
    return sections, refused
