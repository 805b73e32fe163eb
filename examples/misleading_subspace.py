"""Where the active subspace misleads: f = 5x₁ + sin(10πx₂) with standard Gaussian inputs.

    python examples/misleading_subspace.py

The fast, small wave has the steeper gradient, so the active direction is e₂, while the best ridge runs along e₁.
The function is from Constantine, Eftekhari, Hokanson and Ward, arXiv 1606.01929. This needs the extra `plot`.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import distridge as dr

FREQUENCY = 10 * np.pi


def simulator(x):
    return 5 * x[:, 0] + np.sin(FREQUENCY * x[:, 1])


def gradient(x):
    return np.column_stack([np.full(len(x), 5), FREQUENCY * np.cos(FREQUENCY * x[:, 1])])


def exact_error(degrees):
    """R along (cos α, sin α). The wave is averaged away unless the direction is within a few degrees of e₂."""
    angle = np.radians(degrees)
    return 12.5 * np.sin(angle) ** 2 + (1 - np.exp(-((FREQUENCY * np.cos(angle)) ** 2))) / 4


def measured_error(degrees, seed=0):
    direction = [np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]
    return dr.ridge_error(simulator, dr.Normal(), direction, samples=20_000, seed=seed, vectorized=True, isolate=False)


def degrees_of(direction):
    """From −45° to 135°, so that neither axis lies at an end."""
    return (np.degrees(np.arctan2(direction[1], direction[0])) + 45) % 180 - 45


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-o", "--out", default="misleading_subspace.png")
    parser.add_argument("--angles", type=int, default=25, help="how many directions to measure")
    arguments = parser.parse_args()

    x = np.random.default_rng(0).normal(size=(2000, 2))
    runs = dr.Samples(x, simulator(x), gradient(x), inputs=dr.Normal())
    found = {
        "active subspace": (degrees_of(dr.active_subspace(runs).eigenvectors[:, 0]), "#d55e00"),
        "fit(dim=1)": (degrees_of(dr.fit(runs, dim=1).directions[:, 0]), "#009e73"),
    }

    figure = Figure((7, 4.2), layout="constrained")
    ax = figure.subplots()
    fine, coarse = np.linspace(-45, 135, 1441), np.linspace(-45, 135, arguments.angles)
    errors = [measured_error(angle, seed) for seed, angle in enumerate(coarse)]
    ax.plot(fine, exact_error(fine), color="#999999", label="closed form")
    values, reach = [error.value for error in errors], [2 * error.standard_error for error in errors]
    ax.errorbar(coarse, values, reach, fmt=".", color="#0072b2", label="ridge_error ± 2 standard errors")
    for name, (angle, colour) in found.items():
        text = f"{name}: {angle:.1f}°, R = {exact_error(angle):.2f}"
        ax.axvline(angle, color=colour, linestyle="--", linewidth=1, label=text)
        print(text)
    ax.set(xlabel="angle of the direction from e₁ (degrees)", ylabel="R, half the mean squared error")
    ax.set(title="f = 5x₁ + sin(10πx₂)", xticks=range(-45, 136, 45), ylim=(0, None))
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(arguments.out, dpi=150)
    print(f"Wrote {arguments.out}")


if __name__ == "__main__":
    main()
