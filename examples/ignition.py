"""The ignition delay of methane in Cantera, with all 325 rates of GRI-Mech 3.0 uncertain.

    pip install ".[ignition]"
    python examples/ignition.py results

Stoichiometric methane and air start at 1,400 K and 1 atm in a closed vessel, and ignite once they have warmed by 400 K.
Each rate of GRI-Mech 3.0 (Smith and others), which comes with Cantera, is multiplied by a lognormal factor. The example
asks which reactions matter, how likely a delay of four times the median is, and what a measured delay says of the
rates. The factors' spread and the measurement are illustrative. A run takes milliseconds, so plain Monte Carlo checks
each answer. The folder gets the runs, the model and a picture, and a second call resumes.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import distridge as dr
from distridge.errors import import_extra

SPREAD = 0.8
START, IGNITED = 1400, 1800
MEASURED, NOISE = 1.2, 0.06
SHOWN = 6
# Runs for the model, for the rare event, and for brute force.
FULL, SHORT = (400, 600, 100_000), (300, 100, 1000)


def mechanism():
    import cantera

    return cantera.Solution("gri30.yaml", transport_model=None)


def ignite(factors: np.ndarray) -> dict[str, np.ndarray]:
    """The delay in milliseconds for each row of factors (N, 325)."""
    import cantera

    gas, delays = mechanism(), []
    for row in factors:
        gas.TP = START, cantera.one_atm
        gas.set_equivalence_ratio(1, "CH4", "O2:1, N2:3.76")
        for reaction, factor in enumerate(row):
            gas.set_multiplier(factor, reaction)
        reactor = cantera.IdealGasReactor(gas, clone=False)
        network = cantera.ReactorNet([reactor])
        # These give the delay to about 0.03%, in a third of the time that the defaults take.
        network.rtol, network.atol = 1e-4, 1e-10
        steps = [(START, 0.0)]
        while steps[-1][0] < IGNITED:
            time = network.step()
            steps.append((reactor.T, time))
        delays.append(1000 * np.interp(IGNITED, *zip(*steps[-2:], strict=True)))
    return {"delay": np.array(delays)}


def brute_force(path: Path, count: int, reactions: int) -> tuple[np.ndarray, np.ndarray]:
    """The logarithms of random factors, and their delays, which are kept in `path`."""
    logarithms = SPREAD * np.random.default_rng(1).standard_normal((count, reactions))
    delays = np.load(path) if path.exists() else np.empty(0)
    while (done := len(delays)) < count:
        delays = np.append(delays, ignite(np.exp(logarithms[done : done + 2000]))["delay"])
        np.save(path, delays)
    return logarithms, delays[:count]


def first_order(values: np.ndarray, delays: np.ndarray) -> float:
    """The share of the delays' variance between narrow slices of one input, less what chance puts there."""
    slices = np.array_split(delays[np.argsort(values)], round(len(delays) ** 0.4))
    within = sum(len(each) * each.var() for each in slices) / (len(delays) - len(slices))
    return 1 - within / delays.var(ddof=1)


def which_matter(model: dr.RidgeModel, logarithms: np.ndarray, delays: np.ndarray):
    found = model.sensitivities(samples=1024)
    plain = np.array([first_order(column, delays) for column in logarithms.T])
    print(f"{'Share of the variance':<44}{'model':>8}{'brute force':>14}{'its rank':>10}")
    for i in np.argsort(-found.first_order)[:SHOWN]:
        print(f"  {found.names[i]:<42}{found.first_order[i]:8.3f}{plain[i]:14.3f}{np.sum(plain >= plain[i]):10}")
    return found


def how_rare(store: Path, inputs: dict, median: float, budget: int, delays: np.ndarray) -> None:
    # Rounded, so that a second call has the same event.
    limit = round(4 * median, 1)
    print(dr.reliability(store, ignite, inputs=inputs, event=f"delay > {limit}", budget=budget, vectorized=True))
    share = np.mean(delays > limit)
    print(f"Brute force: {share:.3g} ± {2 * np.sqrt(share * (1 - share) / len(delays)):.2g}.", end=" ")
    print(f"Its median is {np.median(delays):.3f} ms, and the model's {median:.3f} ms.")


def calibrated(model: dr.RidgeModel, logarithms: np.ndarray, delays: np.ndarray) -> dr.InputPosterior:
    posterior = dr.calibrate(model, observed=MEASURED, noise=NOISE)
    print(posterior)
    # Brute force weights each of its runs by the likelihood of the measurement.
    weights = np.exp(-(((delays - MEASURED) / NOISE) ** 2) / 2)
    mean = np.average(logarithms, axis=0, weights=weights)
    std = np.sqrt(np.average((logarithms - mean) ** 2, axis=0, weights=weights))
    drawn, effective = np.log(posterior.x), weights.sum() ** 2 / np.sum(weights**2)
    print(f"{'Logarithm of the factor':<44}{'calibrate':>14}{'brute force':>16}, from {effective:,.0f} effective runs")
    for i in posterior.ranking[:SHOWN]:
        own = f"{drawn[:, i].mean():+.2f} ± {drawn[:, i].std():.2f}"
        print(f"  {posterior.names[i]:<42}{own:>14}{mean[i]:+9.2f} ± {std[i]:.2f}")
    print(f"The means of all the rates differ by at most {np.abs(drawn.mean(axis=0) - mean).max():.2f}.")
    low, middle, high = np.quantile(ignite(posterior.x[::20])["delay"], [0.05, 0.5, 0.95])
    print(f"At 200 draws, Cantera gives {middle:.2f} ms, and nine in ten lie from {low:.2f} to {high:.2f} ms.")
    return posterior


def draw(sensitivities, posterior: dr.InputPosterior, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((12, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    dr.plot.sensitivities(sensitivities, ax=left, most=SHOWN)
    dr.plot.posterior(posterior, ax=right, most=SHOWN)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the runs, the model and the picture go")
    parser.add_argument("--short", action="store_true", help="under a minute in place of a quarter of an hour")
    arguments = parser.parse_args()
    for module in ("cantera", "matplotlib"):
        import_extra(module, "ignition")
    folder, (runs, budget, checks) = arguments.folder, SHORT if arguments.short else FULL
    equations = mechanism().reaction_equations()
    inputs = {f"R{number} {text}": dr.LogNormal(0, SPREAD) for number, text in enumerate(equations, 1)}

    if not (folder / "runs.zarr").exists():
        dr.sample(folder / "runs.zarr", inputs, runs, seed=0)
    print(dr.evaluate(folder / "runs.zarr", ignite, vectorized=True, outputs={"delay": "ms"}), end="\n\n")
    model = dr.fit(folder / "runs.zarr", log_output=True, search="quick")
    model.save(folder / "model.zarr", overwrite=True)
    print(model, end="\n\n")
    logarithms, delays = brute_force(folder / "brute_force.npy", checks, len(inputs))

    sensitivities = which_matter(model, logarithms, delays)
    print()
    how_rare(folder / "rare.zarr", inputs, model.quantile(0.5, samples=8192), budget, delays)
    print()
    draw(sensitivities, calibrated(model, logarithms, delays), folder / "ignition.png")


if __name__ == "__main__":
    try:
        main()
    except dr.DistridgeError as error:
        sys.exit(str(error))
