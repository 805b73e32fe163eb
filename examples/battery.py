"""The discharge of a lithium-ion cell in PyBaMM: a voltage curve, a whole number of layers and a correlated pair.

    pip install ".[battery]"
    python examples/battery.py results

The cell is a stack of 4 to 8 layers with PyBaMM's Chen2020 parameters (Chen and others, J. Electrochem. Soc. 167,
080534), solved as a single-particle model with electrolyte and a lumped temperature. It gives 5 A for 25 minutes.
Rolling an electrode harder leaves it both thinner and less porous, so those two inputs are correlated. The ranges are
illustrative. The folder gets the runs, the model and a picture, and a second call resumes the runs.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np

import distridge as dr
from distridge.errors import import_extra

INPUTS = dr.Inputs(
    {
        "layers": dr.Integer(4, 8),
        "thickness": dr.Uniform(71, 80),
        "porosity": dr.Uniform(0.31, 0.36),
        "radius": dr.Uniform(4, 6.5),
        "diffusivity": dr.LogUniform(3e-15, 1.2e-14),
        "cooling": dr.Uniform(5, 25),
        "ambient": dr.Uniform(10, 35),
    },
    correlation={("thickness", "porosity"): 0.8},
    units={"thickness": "µm", "radius": "µm", "diffusivity": "m²/s", "cooling": "W/(m² K)", "ambient": "°C"},
)
TIME = np.linspace(0, 1500, 60)
OUTPUTS = {"voltage": dr.Output("V", {"time": TIME}, coord_units={"time": "s"}), "peak": dr.Output("°C")}
KELVIN = 273.15
HOTTEST = 35


def discharge(
    layers: int, thickness: float, porosity: float, radius: float, diffusivity: float, cooling: float, ambient: float
) -> dict[str, np.ndarray | float]:
    """The voltage at each `TIME`, and the peak temperature. The material's inputs are the positive electrode's."""
    # Before PyBaMM is imported, and in whichever process runs this.
    os.environ["PYBAMM_DISABLE_TELEMETRY"] = "true"
    import pybamm

    parameters = pybamm.ParameterValues("Chen2020")
    parameters.update(
        {
            # Six layers have the area of the published cell. The casing stays as it is.
            "Electrode width [m]": parameters["Electrode width [m]"] / 6,
            "Number of electrodes connected in parallel to make a cell": layers,
            "Positive electrode thickness [m]": thickness * 1e-6,
            "Positive electrode porosity": porosity,
            "Positive electrode active material volume fraction": 1 - porosity,
            "Positive particle radius [m]": radius * 1e-6,
            "Positive particle diffusivity [m2.s-1]": diffusivity,
            "Total heat transfer coefficient [W.m-2.K-1]": cooling,
            "Ambient temperature [K]": ambient + KELVIN,
            "Initial temperature [K]": ambient + KELVIN,
            "Current function [A]": 5.0,
        }
    )
    model = pybamm.lithium_ion.SPMe({"thermal": "lumped", "heat of mixing": "false"})
    solution = pybamm.Simulation(model, parameter_values=parameters).solve([0, TIME[-1]], t_interp=TIME)
    if solution.termination != "final time":
        raise RuntimeError(f"The cell was empty after {solution.t[-1]:.0f} s.")
    temperature = solution["Volume-averaged cell temperature [K]"].entries
    return {"voltage": solution["Voltage [V]"].entries, "peak": temperature.max() - KELVIN}


def evaluated(store: Path, runs: int, seed: int) -> dr.Samples:
    if not store.exists():
        dr.sample(store, INPUTS, runs, seed=seed)
    print(dr.evaluate(store, discharge, outputs=OUTPUTS), end="\n\n")
    return dr.open_zarr(store)


def analyse(models: dr.RidgeModels, unseen: dr.Samples) -> None:
    voltage, peak = models["voltage"], models["peak"]
    x, actual = np.asarray(unseen.x), unseen.values("voltage")
    low, high = voltage.predict_interval(x)
    error = np.sqrt(np.mean((voltage.predict(x) - actual) ** 2))
    covered = np.mean((low <= actual) & (actual <= high))
    print(f"On {len(x)} unseen runs the voltage is off by {1000 * error:.1f} mV; 95% bands hold {covered:.0%} of it.")
    lowest, highest = voltage.quantile([0.05, 0.95])[:, -1]
    print(f"Nine cells in ten end between {lowest:.2f} and {highest:.2f} V.", end="\n\n")
    # With correlated inputs, these are Shapley effects.
    print(voltage.sensitivities(), end="\n\n")
    print(f"The share of cells that pass {HOTTEST} °C: {peak.exceedance(HOTTEST):.2f}")
    print("The coolest cell on a hot day:")
    print(peak.minimize(bounds={"ambient": (30, 35)}))


def draw(models: dr.RidgeModels, unseen: dr.Samples, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((11, 7), layout="constrained")
    axes = figure.subplots(2, 2).ravel()
    dr.plot.prediction(models["voltage"], unseen.x[0], unseen.values("voltage")[0], ax=axes[0])
    dr.plot.spread(models["voltage"], ax=axes[1])
    dr.plot.sensitivities_along(models["voltage"], ax=axes[2])
    dr.plot.sensitivities(models["peak"], ax=axes[3])
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the runs, the model and the picture go")
    parser.add_argument("--short", action="store_true", help="32 runs in place of 128, and a quick search for a model")
    arguments = parser.parse_args()
    os.environ["PYBAMM_DISABLE_TELEMETRY"] = "true"
    for module in ("pybamm", "matplotlib"):
        import_extra(module, "battery")
    folder, runs = arguments.folder, 32 if arguments.short else 128

    with dr.local_cluster(2):
        training = evaluated(folder / "runs.zarr", runs, seed=0)
        unseen = evaluated(folder / "unseen.zarr", runs // 4, seed=1)
    models = dr.fit(training, search="quick") if arguments.short else dr.fit(training)
    models.save(folder / "model.zarr", overwrite=True)
    print(models, end="\n\n")
    analyse(models, unseen)
    draw(models, unseen, folder / "battery.png")


if __name__ == "__main__":
    try:
        main()
    except dr.DistridgeError as error:
        sys.exit(str(error))
