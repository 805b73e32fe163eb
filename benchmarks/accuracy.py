"""The default model's error, and whether it reports it truly: on the suite, on many runs, and on related rows.

An error is the held-out RMSE over the output's deviation, and a case's is the median of its seeds.
"""

import sys
import warnings
from collections import Counter
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import distridge as dr
from benchmarks.harness import Figure, main
from benchmarks.suite import SIMULATED, Case, anchors, problems

MANY_RUNS = {"robot_arm": 0.13, "morris": 0.04, "rotated": 0.02, "piston": 0.001, "hundred_inputs": 0.005}


def _fitted(case, seed):
    """The model, then its error, the reported over the true one, and the coverage of all and of the top tenth."""
    samples, x, f = case.split(seed)
    model = dr.fit(samples)
    predicted, (low, high) = model.predict(x), model.predict_interval(x)
    error, covered = problems().error(predicted, f), (low <= f) & (f <= high)
    top = predicted >= np.quantile(predicted, 0.9)
    return model, (error, model.report.validation_rmse / (error * f.std()), covered.mean(), covered[top].mean())


def suite(scratch, quick):
    ratios, worsening, fits, shares = {}, [], [], Counter()
    for case, (peer, before) in list(anchors().items())[-6 if quick else 0 : -5 if quick else None]:
        models, figures = zip(*(_fitted(case, seed) for seed in problems().SEEDS), strict=True)
        fits += figures
        for model in models:
            shares.update({member.name: member.weight for member in model.report.members})
        error, honesty, coverage, _ = np.median(figures, axis=0)
        ratios[case], worsening = error / peer, [*worsening, error / before]
        detail = f"{error:.3g} / {peer:.3g}; 0.2.0 {before:.3g}; reported {honesty:.2f}×, coverage {coverage:.0%}"
        yield Figure(f"{case}: error / best peer's", detail, ratios[case], at_most=1.25)
    for name, belongs, target in [
        ("With gradients", lambda case: case.gradients, 0.55),
        ("Without gradients", lambda case: not case.gradients, 0.45),
        ("Real simulators", lambda case: case.problem in SIMULATED, 0.72),
    ]:
        if chosen := [ratio for case, ratio in ratios.items() if belongs(case)]:
            yield Figure(f"{name}, geometric mean", f"{len(chosen)} cases", geometric_mean(chosen), at_most=target)
    yield Figure("The worst case over its error in 0.2.0", "", np.nanmax(worsening), at_most=1.25)
    _, honesty, coverage, top = np.transpose(fits)
    yield Figure("Reported / true error, median", f"{len(fits)} fits", np.median(honesty), 0.75, 1.25)
    yield Figure("Share of fits that report under half of it", "", np.mean(honesty < 0.5), at_most=0.1)
    yield Figure("Coverage of 95% intervals, median", "", np.median(coverage), 0.93, 0.98)
    yield Figure("… in the top tenth of predictions", f"mean {top.mean():.3f}", np.median(top), 0.9)
    for name, weight in shares.most_common():
        yield Figure(f"Share of the weights: {name}", "", weight / shares.total())


def many_runs(scratch, quick):
    cases = {Case(name, 20_000, False): target for name, target in MANY_RUNS.items()}
    for case, target in ({Case("ishigami", 300, False): None} if quick else cases).items():
        error, honesty, coverage, _ = _fitted(case, 0)[1]
        yield Figure(f"{case}: error", f"reported {honesty:.2f}×, coverage {coverage:.0%}", error, at_most=target)
    if not quick:
        case = Case("naca_drag", 500, True)
        errors = [_fitted(case, seed)[1][0] for seed in problems().SEEDS]
        yield Figure(f"{case}: error", ", ".join(f"{e:.3g}" for e in errors), np.median(errors), at_most=0.065)


def related_rows(scratch, quick):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import designs

    for family in designs.FAMILIES[: 1 if quick else None]:
        found = []
        for seed, function in enumerate(designs.FUNCTIONS * (1 if quick else 2), start=100):
            generator = np.random.default_rng(seed)
            x = family(generator, function)
            found.append(
                designs.honesty(dr.fit(dr.Samples(x, function(x), inputs=dr.Uniform(-1, 1))), function, generator)
            )
        (ratio, coverage), name = np.median(found, axis=0), family.__name__.replace("_", " ")
        yield Figure(f"{name}: true / reported error", f"worst {np.max(found, axis=0)[0]:.2f}", ratio, at_most=1.6)
        yield Figure("… coverage", f"worst {np.min(found, axis=0)[1]:.0%}", coverage, 0.8)


if __name__ == "__main__":
    warnings.simplefilter("ignore", dr.UnreliableModelWarning)
    main(suite, many_runs, related_rows)
