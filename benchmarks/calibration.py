"""Calibration: the weights of sharp peaks, intervals on real curves, and what chosen runs gain over a design."""

import warnings
from statistics import median

import numpy as np
from scipy import stats

import distridge as dr
from benchmarks.harness import Figure, main, public_data

SEEDS, CURVES, RUNS = 7, 8, 128
T = np.linspace(0, 1, 30)


def peaks(scratch, quick):
    """(wᵀx − 0.3)² = 0.64 at two values of wᵀx. With hundreds of uniform inputs too, that is all but normal."""
    for inputs, law, deviation in [(3, dr.Normal(), 1), (300, dr.Normal(), 1), (300, dr.Uniform(-1, 1), 3**-0.5)]:
        generator = np.random.default_rng(0)
        direction = generator.normal(size=inputs)
        direction /= np.linalg.norm(direction)
        x = law.quantile(generator.random((3 * inputs + 60, inputs)))
        runs = dr.Samples(x, (x @ direction - 0.3) ** 2, inputs=law)
        model = dr.fit(runs, degree=2, start=direction[:, None], smoothing=0)
        upper, lower = stats.norm.pdf([1.1, -0.5], 0, deviation)
        found = [dr.calibrate(model, observed=0.64, noise=1e-4, seed=seed) for seed in range(1 if quick else SEEDS)]
        errors = [np.mean(each.x @ direction > 0.3) - upper / (upper + lower) for each in found]
        detail = f"least ESS {min(each.ess.min() for each in found):,.0f}"
        work = f"Worst error in a peak's weight of {upper / (upper + lower):.2f}, {inputs} {law.kind} inputs"
        yield Figure(work, detail, np.abs(errors).max(), at_most=0.03)


def curves(scratch, quick):
    """Unseen discharges of a battery, with 1 mV of noise. Every other one lacks its second half."""
    data, generator = np.load(public_data() / "battery_curves.npz"), np.random.default_rng(0)
    laws = [dr.LogUniform(0.5, 3) if column in (0, 1, 8, 9) else dr.Uniform(0.9, 1.1) for column in range(11)]
    runs = dr.Samples(data["x"][:RUNS], {"voltage": data["voltage"][:RUNS]}, inputs=[*laws, dr.Uniform(0.7, 1)])
    model, held, converged = dr.fit(runs, search="quick"), [], 0
    for row in range(RUNS, RUNS + (1 if quick else CURVES)):
        observed = data["voltage"][row] + 1e-3 * generator.normal(size=120)
        observed[60:] += np.nan if row % 2 else 0
        posterior = dr.calibrate(model, observed=observed, noise=1e-3, draws=500)
        low, high = np.transpose(list(posterior.interval(0.9).values()))
        held.append((low <= data["x"][row]) & (data["x"][row] <= high))
        converged += posterior.status == "converged"
    detail = f"{converged} of {len(held)} converged"
    yield Figure("90% intervals that hold the battery's true inputs", detail, np.mean(held), at_least=0.85)


def wavy(x):
    return np.sin(3 * x[:, 0]) * np.exp(x[:, 1]) + x[:, 1] ** 2 * np.cos(4 * x[:, 0])


def ripple(x):
    along = x @ np.linspace(1, 0.2, x.shape[1]) / 1.5
    return np.cos(3 * along) * np.exp(0.5 * along) + 0.3 * x[:, 0] * x[:, 1]


def vibration(x):
    return np.exp(-T * np.exp(x[:, 1:2])) * np.cos(12 * np.exp(0.6 * x[:, :1]) * T) * (1 + 0.3 * x[:, 2:])


def chosen_runs(scratch, quick):
    """The simulator's own misfit at the posterior's draws, in units of the noise. The exact posterior has about 1."""
    curve = vibration(np.array([[0.5, -0.3, 0.2]]))[0] + 0.01 * np.random.default_rng(0).normal(size=len(T))
    for function, count, observed, budget in [(wavy, 2, 1.5, 24), (ripple, 6, 0.8, 60), (vibration, 3, curve, 32)]:
        inputs, misfits = {f"x{i}": dr.Uniform(-1, 1) for i in range(count)}, {"chosen": [], "design": []}
        run = {"vectorized": True, "scheduler": "synchronous", "isolate": False}

        def simulator(x, function=function):
            return {"y": function(x)}

        for seed in range(1 if quick else SEEDS):
            for kind, found in misfits.items():
                path = scratch / f"{function.__name__}-{kind}-{seed}.zarr"
                if kind == "design":
                    dr.sample(path, inputs, budget, seed=seed)
                goal = {"observed": observed, "noise": 0.01, "budget": budget, "batch": 4, "draws": 250, "seed": seed}
                with warnings.catch_warnings(action="ignore", category=dr.UnreliableModelWarning):
                    posterior = dr.calibrate(path, simulator, inputs=inputs, **goal, **run)
                found.append(np.sqrt(np.mean((function(posterior.x) - observed) ** 2)) / 0.01)
        chosen, design = map(median, misfits.values())
        work = f"Misfit with chosen runs over a design's: {function.__name__}, {count} inputs, {budget} runs"
        yield Figure(work, f"{chosen:.3g} against {design:.3g}", chosen / design, at_most=0.7)


if __name__ == "__main__":
    main(peaks, curves, chosen_runs)
