"""What `distridge analyze` says of an output that is a number, as text and for JSON."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from distridge.analysis.moment_intervals import DistributionIntervals
from distridge.analysis.moments import BeyondTheRunsError, output_distribution

if TYPE_CHECKING:
    from distridge.results.model import RidgeModel


def analysis(
    model: "RidgeModel",
    levels: Sequence[float],
    thresholds: Sequence[float],
    *,
    samples: int,
    groups: dict[str, list[str]],
    second_order: bool,
    method: str,
    level: float,
    **question: Any,
) -> tuple[str, dict[str, Any]]:
    spread = output_distribution(model, samples, **question)
    count, error, from_runs = len(spread.bulk.values), model.report.validation_rmse, spread.sampler is None
    question |= {"over": "runs"} if from_runs else {}
    sensitivities = model.sensitivities(
        groups=groups, second_order=second_order, method=method, level=level, **question
    )
    intervals, rows = DistributionIntervals.of(spread, level) if model.held_out else None, {}

    def answer(label: str, figure: str, *argument: float) -> tuple[float | None, Any]:
        try:
            value, ends = float(getattr(spread, figure)(*argument)), intervals and getattr(intervals, figure)(*argument)
        except BeyondTheRunsError:
            rows[label] = "beyond the runs"
            return None, None
        rows[label] = f"{value:.5g}" + (" ({:.5g} to {:.5g})".format(*ends) if ends else "")
        return value, ends and [end if math.isfinite(end) else None for end in ends]

    mean, std = answer("Mean", "mean"), answer("Deviation", "std")
    quantiles = {p: answer(f"{100 * p:g}% quantile", "quantile", p) for p in levels}
    chances = {threshold: answer(f"P(> {threshold:.12g})", "exceedance", threshold) for threshold in thresholds}
    values, ends = (
        {
            "mean": mean[part],
            "std": std[part],
            "quantiles": {p: found[part] for p, found in quantiles.items()},
            "exceedance": {threshold: found[part] for threshold, found in chances.items()},
        }
        for part in (0, 1)
    )
    rows["Model's error"] = (
        "not validated, so there are no intervals"
        if error is None
        else f"{error:.3g} RMS held out, which the {100 * level:g}% intervals include"
    )
    source = f"at {count:,} runs" if from_runs else "under the inputs' distributions"
    lines = [f"Distribution of {model.title}, {source}", *(f"  {label:<15} {text}" for label, text in rows.items())]
    facts = values | {
        "unit": model.unit,
        "intervals": intervals and ends,
        "level": level,
        "samples": count,
        "from_runs": from_runs,
        "validation_rmse": error,
        "notes": model.cautions,
        "sensitivities": sensitivities.to_dict(),
    }
    return "\n".join([*lines, str(sensitivities)]), facts
