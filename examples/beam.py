"""Four questions about a steel cantilever, each answered from few runs and held against brute force or a closed form.

    python examples/beam.py [FOLDER]

The beam has ten sections, each with a height and a stiffness, and a load at its tip. The runs and a report go to
FOLDER, by default `beam-study`. Called again, it goes on from the runs that are there.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from scipy import stats

import distridge as dr
from distridge.errors import import_extra

SECTIONS, LENGTH, WIDTH, DENSITY = 10, 2000.0, 40.0, 7.85e-6  # mm and kg
MODULUS, LOAD, LOAD_SPREAD = 200.0, 2.0, 0.1  # GPa, kN, and the deviation of the load's logarithm
ALLOWED_SAG, FAILING_SAG, MEASURED_SAG, GAUGE_ERROR = 30.0, 45.0, 36.0, 0.2  # mm
HEIGHTS = [f"height{number}" for number in range(1, SECTIONS + 1)]
MODULI = [f"modulus{number}" for number in range(1, SECTIONS + 1)]
UNITS = dict.fromkeys(HEIGHTS, "mm") | dict.fromkeys(MODULI, "GPa") | {"load": "kN"}
# A section's part of the sag is load · LEVERS / (modulus · height³).
LEVERS = -4 / WIDTH * np.diff(np.linspace(LENGTH, 0, SECTIONS + 1) ** 3)
MASS_PER_HEIGHT = DENSITY * WIDTH * LENGTH / SECTIONS
# One run at a time, so that the seed decides every figure.
OPTIONS = {"gradient": True, "outputs": {"sag": "mm", "mass": "kg"}, "scheduler": "synchronous"}


def sag_by_section(x: np.ndarray) -> np.ndarray:
    height, modulus, load = np.split(x, [SECTIONS, 2 * SECTIONS], axis=-1)
    return load * LEVERS / (modulus * height**3)


def simulator(x: np.ndarray) -> tuple[dict, dict]:
    """The tip's sag and the mass, and their gradients, as an adjoint solver would give them."""
    parts, is_height = sag_by_section(x), np.arange(len(x)) < SECTIONS
    outputs = {"sag": parts.sum(), "mass": MASS_PER_HEIGHT * x[:SECTIONS].sum()}
    return outputs, {"sag": np.r_[-3 * parts, -parts, parts.sum()] / x, "mass": MASS_PER_HEIGHT * is_height}


def tell(question: str, answer: str, truth: str, store: Path) -> None:
    print(f"{question}\n    {answer}, from {dr.status(store).done} runs. The truth is {truth}.", flush=True)


def lightest(store: Path) -> np.ndarray:
    """The heights of the best design."""
    inputs = dict.fromkeys(HEIGHTS, dr.Uniform(15, 100)) | dict.fromkeys(MODULI, dr.Fixed(MODULUS))
    inputs = dr.Inputs(inputs | {"load": dr.Fixed(LOAD)}, units=UNITS)
    limit = f"sag <= {ALLOWED_SAG}"
    best = dr.optimize(store, simulator, inputs=inputs, minimize="mass", constraints=[limit], budget=30, **OPTIONS)

    # At the optimum, each height goes as the fourth root of its lever.
    truth = MASS_PER_HEIGHT * (np.sum(LEVERS**0.25) ** 4 * LOAD / MODULUS / ALLOWED_SAG) ** (1 / 3)
    question = f"How light can the beam be, if it may sag {ALLOWED_SAG:g} mm?"
    tell(question, f"{best.fun:.2f} kg", f"{truth:.2f}", store)
    return best.x[:SECTIONS]


def as_built(heights: np.ndarray) -> dr.Inputs:
    made = {name: dr.Normal(height, 0.02 * height) for name, height in zip(HEIGHTS, heights, strict=True)}
    steel = dict.fromkeys(MODULI, dr.LogNormal(np.log(MODULUS), 0.05))
    return dr.Inputs(made | steel | {"load": dr.LogNormal(np.log(LOAD), LOAD_SPREAD)}, units=UNITS)


def brute_force(inputs: dr.Inputs) -> tuple[np.ndarray, np.ndarray]:
    """The load and the sag of many random beams, which only so cheap a simulator allows."""
    generator = np.random.default_rng(0)
    x = np.column_stack([each.quantile(generator.random(400_000)) for each in inputs.values()])
    return x[:, -1], sag_by_section(x).sum(axis=1)


def study(folder: Path) -> None:
    inputs = as_built(lightest(folder / "design.zarr"))
    load, sag = brute_force(inputs)

    store = folder / "built.zarr"
    model = dr.explore(
        store, simulator, inputs=inputs, output="sag", tolerance=0.02, budget=40, search="quick", **OPTIONS
    )
    found = model.sensitivities()
    answer = f"The {found.names[found.first_order.argmax()]}, with {found.first_order.max():.0%} of the variance"
    tell("Which of 21 uncertain inputs drives its sag?", answer, f"{np.corrcoef(load, sag)[0, 1] ** 2:.0%}", store)

    loads = dr.calibrate(model, observed=MEASURED_SAG, noise=GAUGE_ERROR).samples[..., -1]
    truth = np.cov(load, aweights=(likely := stats.norm.pdf(sag, MEASURED_SAG, GAUGE_ERROR))) ** 0.5
    question, answer = f"It sags {MEASURED_SAG:g} mm. What is the load?", f"{loads.mean():.2f} ± {loads.std():.2f} kN"
    tell(question, answer, f"{np.average(load, weights=likely):.2f} ± {truth:.2f}", store)

    rare = folder / "risk.zarr"
    risk = dr.reliability(rare, simulator, inputs=inputs, event=f"sag > {FAILING_SAG}", budget=60, **OPTIONS)
    # The sag is in proportion to the load, so the chance for each random beam is that of a large enough load.
    truth = stats.norm.sf(np.log(FAILING_SAG / sag * load / LOAD) / LOAD_SPREAD).mean()
    answer = "{:.1e} ({:.1e} to {:.1e})".format(risk.probability, *risk.interval)
    tell(f"How likely is a sag above {FAILING_SAG:g} mm?", answer, f"{truth:.1e}", rare)

    page = dr.write_report(store, folder / "report.html", model=model, title="The beam as built", overwrite=True)
    print(f"Open {page} for the report.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default="beam-study")
    folder = parser.parse_args().folder
    try:
        import_extra("matplotlib", "plot")
        study(folder)
    except dr.DistridgeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
