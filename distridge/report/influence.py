"""Which inputs matter to an output, and which directions the outputs share."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy.linalg import subspace_angles

from distridge.analysis.sensitivity_result import Sensitivities
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import in_tiles
from distridge.report.tables import Table, from_to
from distridge.results.findings import NEGLIGIBLE_SHARE, percent
from distridge.results.model import RidgeModel
from distridge.results.summaries import counted

RANKED = 10
SLOPE_POINTS = 256
# An input acts one way if its mean slope is this much of its mean absolute slope.
ONE_WAY = 0.9
ALIKE_DEGREES, NAMED_PAIRS = 20, 3


def ranked(found: Sensitivities) -> list[int]:
    """The inputs that matter, from the first down."""
    order = np.argsort(-found.ranking, kind="stable")[:RANKED]
    return order[: max(1, np.count_nonzero(found.ranking[order] >= NEGLIGIBLE_SHARE))].tolist()


def leaders(found: Sensitivities) -> str:
    """The first input, and the second if it comes close."""
    first, *others = ranked(found)
    text = f"It depends most on {found.names[first]} ({percent(found.ranking[first])} of its variance)"
    if others and found.ranking[others[0]] > found.ranking[first] / 3:
        text += f", and next on {found.names[others[0]]} ({percent(found.ranking[others[0]])})"
    return text + "."


def table(found: Sensitivities, model: Any) -> Table:
    rows, is_sobol = ranked(found), found.method == "sobol"
    columns = {"Input": [found.names[row] for row in rows]}
    if isinstance(model, RidgeModel):
        columns["As it rises"] = _effects(model, rows)
    words = len(columns)
    columns["Share of the variance"] = [percent(share) for share in found.ranking[rows]]
    if found.intervals:
        ends = found.intervals["total" if is_sobol else "shapley"][rows]
        columns["95% interval"] = [from_to(percent(low) if low >= 1e-4 else "0%", percent(high)) for low, high in ends]
    if is_sobol:
        columns["On its own"] = [percent(share) for share in found.first_order[rows]]
        caption = "Total Sobol indices: what inputs do together counts for each, so the shares may sum to over 100%."
    else:
        caption = "Shapley effects, which divide the variance among inputs that depend on each other."
    if len(rest := np.delete(found.ranking, rows)):
        caption += f" That leaves {percent(rest.sum())} for {counted(len(rest), 'other input')}"
        caption += f", none with over {percent(rest.max())}." if rest.sum() > 2 * NEGLIGIBLE_SHARE else "."
    return Table(list(columns), list(zip(*columns.values(), strict=True)), caption, words, found.ranking[rows].tolist())


def _effects(model: RidgeModel, columns: list[int]) -> list[str]:
    """What raising each input does to the output, among the runs."""
    active = model.extent.active[:: -(-len(model.extent.active) // SLOPE_POINTS)]
    slopes = in_tiles(model.profile.gradient, active, model.profile.width) @ model.span[columns].T
    return [
        "" if model.inputs.categorical[column] else _effect(own) for column, own in zip(columns, slopes.T, strict=True)
    ]


def _effect(slopes: Array) -> str:
    if abs(slopes.sum()) <= ONE_WAY * np.abs(slopes).sum():
        return "either way"
    return "output rises" if slopes.sum() > 0 else "output falls"


def sharing(models: Sequence[Any]) -> str:
    """Whether several outputs have the same directions. Those of a poor model mean nothing."""
    models = [model for model in models if model.dim and not model.cautions]
    if len(models) < 2:
        return ""
    first = models[0]
    same = all(m.dim == first.dim and subspace_angles(m.directions, first.directions).max() < 1e-6 for m in models)
    if same and first.dim < np.count_nonzero(~first.inputs.fixed):
        return (
            f"The directions are shared: {counted(len(models), 'output')} are described along the same "
            f"{counted(first.dim, 'direction')} of the inputs."
        )
    cosines = {(a, b): float(a.directions[:, 0] @ b.directions[:, 0]) for a, b in combinations(models, 2)}
    alike = [
        f"The first directions of {a.output} and {b.output} are only {degrees:.0f}° apart{_together(a, b, cosine)}."
        for (a, b), cosine in sorted(cosines.items(), key=lambda pair: -abs(pair[1]))[:NAMED_PAIRS]
        if (degrees := np.degrees(np.arccos(min(abs(cosine), 1)))) < ALIKE_DEGREES
    ]
    whose = (
        "Each needs as many directions as there are inputs."
        if same
        else "The directions are not shared: each output has its own."
    )
    return " ".join([whose, *alike])


def _together(first: Any, second: Any, cosine: float) -> str:
    """A number rises along its first direction. A curve has no such sign."""
    if not (isinstance(first, RidgeModel) and isinstance(second, RidgeModel)):
        return ""
    return ", so the two tend to rise together" if cosine > 0 else ", so one tends to fall as the other rises"
