"""From a user's settings to the learner that they ask for."""

from dataclasses import replace
from typing import Any

import psutil

from distridge.errors import DistridgeError
from distridge.models.gp.learner import SUGGESTED, ProcessLearner
from distridge.models.learner import Learner
from distridge.models.ridge.learner import RidgeLearner
from distridge.models.ridge.settings import Settings
from distridge.models.search import SearchLearner
from distridge.models.warped import OnWarpedRows

PROFILES = ("auto", "polynomial", "gp")
MAX_DEGREE = 40
MAX_BYTES = 8 * 2**30


def learner_for(
    profile: str, ridge: RidgeLearner, log_output: bool, shared: bool, features: int, **search: Any
) -> Learner:
    """`ridge` holds what the user gave. `search` goes to a `SearchLearner`. Refuses what cannot work on any rows."""
    weights = ridge.smoothing, ridge.gradient_weight
    process = ProcessLearner("lengths", ridge.dim, *weights, ridge.max_iterations, log_output)
    start = ridge.start if isinstance(ridge.start, str) else "matrix"
    is_steered = ridge.method != "varpro" or start != "auto"
    if shared or profile == "gp" or ridge.refine is False:
        if ridge.refine or ridge.method != "varpro" or start not in ("auto", "active"):
            raise DistridgeError(
                "refine=False, shared=True and profile='gp' keep the leading eigenvectors as the directions, so "
                "refine=True, method and start do not apply. Leave those out."
            )
        ridge = replace(ridge, refine=False)
    elif is_steered or ridge.gradient_weight == ridge.smoothing == 0:
        ridge = replace(ridge, refine=True)
    if profile == "gp":
        if ridge.degree:
            raise DistridgeError(f"profile='gp' has no degree, got degree={ridge.degree}. Leave it out.")
        if ridge.dim or shared:
            return replace(process, dim=ridge.dim or SUGGESTED)
        return SearchLearner(process, None, **search)
    if (ridge.degree or 0) > MAX_DEGREE:
        raise DistridgeError(f"degree must be at most {MAX_DEGREE}, got {ridge.degree}. Try profile='gp' instead.")
    _check_memory(Settings(ridge.dim or 1, ridge.degree or 2, 0, 0, ridge.refine is not False), features)
    given = ridge.dim, ridge.degree, ridge.smoothing, ridge.refine, ridge.gradient_weight or None
    if profile == "auto" and all(setting is None for setting in given):
        return SearchLearner(process, replace(ridge, reuses_search=True), **search)
    return OnWarpedRows(ridge, process) if log_output else ridge


def _check_memory(settings: Settings, inputs: int) -> None:
    # The blocks of the normal equations are held about eight times over, while they are merged and solved.
    needed = 8 * 8 * settings.unknowns(inputs) ** 2
    if needed > 2**26 and needed > (allowed := min(MAX_BYTES, psutil.virtual_memory().available)):
        raise DistridgeError(
            f"dim={settings.dim} and degree={settings.degree} make {settings.unknowns(inputs):,} unknowns, which "
            f"need {needed / 2**30:,.1f} GiB of memory, and {allowed / 2**30:.1f} GiB are allowed. Lower dim or "
            "degree, or leave them out to have them chosen."
        )
