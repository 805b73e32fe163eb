"""How an exploration ended, in words."""

import math

from distridge.validation.learning_curve import LearningCurve

# An error below this comes from the arithmetic, and no longer falls with the runs.
ROUNDING = 1e-10


def outcome(name: str, curve: LearningCurve, tolerance: float) -> str:
    error = curve.errors[-1]
    state = f"an error of {percent(error)} from {curve.runs[-1]:,} runs"
    if error <= tolerance:
        is_confirmed = len(curve.errors) > 1 and curve.errors[-2] <= tolerance
        doubt = "" if is_confirmed else " It ended before a second fit could confirm that."
        more = curve.more_runs(error / 2) if error > ROUNDING else math.inf
        forecast = f" Half that error would take about another {runs_in_words(more)}." if more < math.inf else ""
        return f"Exploration met the tolerance of {percent(tolerance)}, with {state}.{doubt}{forecast}"
    missed = f"Exploration did not meet the tolerance of {percent(tolerance)}"
    if curve.noise >= tolerance:
        return (
            f"{missed}, nor would more runs: repeated runs scatter by about {percent(curve.noise)} of the "
            f"deviation of {name}. That noise sets a floor, and it stopped at {state}. Raise the tolerance, or "
            "converge the simulator further."
        )
    if (more := curve.more_runs(tolerance)) < math.inf:
        return f"{missed}: the budget ended at {state}. Raise it by about {runs_in_words(more)}, and call again."
    trend = "has not been falling" if len(curve.runs) > 1 else "shows no trend yet"
    return f"{missed}: the budget ended at {state}. The error {trend}, so it is unknown how many more it takes."


def percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def runs_in_words(runs: float) -> str:
    count = float(f"{runs:.2g}")
    return f"{count:,.0f} run{'s' * (count != 1)}"
