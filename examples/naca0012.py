"""The drag of a NACA0012 airfoil in 18 shape inputs, and why the active subspace is a good start for a ridge fit.

    python examples/naca0012.py NACA0012.txt

The 1,756 SU2 runs are Lukaczyk and Constantine's, published at github.com/paulcon/as-data-sets. The experiment is
that of Constantine, Eftekhari, Hokanson and Ward, arXiv 1606.01929. This needs the extras `plot` and `tables`.
"""

import argparse
import sys
from itertools import product
from pathlib import Path

from matplotlib.figure import Figure

import distridge as dr

DIMS = (1, 2, 3)
DEGREES = (2, 3, 4)
ITERATIONS = 20
RANDOM_STARTS = 5
LINES = {
    "random": {"color": "#999999", "linewidth": 1},
    "identity": {"color": "#d55e00", "linewidth": 1.5, "linestyle": "--"},
    "active": {"color": "#0072b2", "linewidth": 2},
}


def compare_starts(runs: dr.Samples) -> Figure:
    """Plain least squares by the alternating method, from each kind of start."""
    figure = Figure((10, 8), layout="constrained")
    grid = figure.subplots(len(DIMS), len(DEGREES), sharex=True, sharey=True)
    plain = {"output": "Drag", "method": "alternating", "gradient_weight": 0, "smoothing": 0}
    print(f"\nResidual ‖f − g‖/‖f‖ at the start → after at most {ITERATIONS} alternating iterations")
    print(f"dim  degree  {f'random (median of {RANDOM_STARTS})':<22}{'identity':<22}active")
    for (dim, degree), ax in zip(product(DIMS, DEGREES), grid.flat, strict=True):
        row = f"{dim:>3}  {degree:>6}  "
        for start, line in LINES.items():
            models = [
                dr.fit(runs, dim=dim, degree=degree, start=start, seed=seed, max_iterations=ITERATIONS, **plain)
                for seed in range(RANDOM_STARTS if start == "random" else 1)
            ]
            for model in models:
                dr.plot.convergence(model, ax=ax, label=start, marker="o", markersize=2.5, **line)
            median = sorted(models, key=lambda model: model.report.rmse)[len(models) // 2].report.history
            row += f"{median[0]:.4f} → {median[-1]:.4f}".ljust(22)
        print(row.rstrip())
        ax.set_title(f"dimension {dim}, degree {degree}", fontsize="medium")
        ax.set(yscale="log", xlabel="Alternating iteration")
        ax.set_yticks([0.1, 0.2, 0.4], ["0.1", "0.2", "0.4"])
        ax.minorticks_off()
        ax.label_outer()
    lines = {line.get_label(): line for line in ax.lines}
    figure.legend(lines.values(), [f"{start} start" for start in lines], loc="outside upper center", ncols=3)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", help="the path of NACA0012.txt")
    parser.add_argument("folder", nargs="?", type=Path, default="naca0012", help="a new folder for the results")
    arguments = parser.parse_args()
    store, picture = arguments.folder / "runs.zarr", arguments.folder / "starts.png"
    if picture.exists():
        sys.exit(f"{picture} already exists. Name another folder.")

    runs = dr.read_table(
        arguments.table,
        inputs="x*",
        outputs=["Lift", "Drag"],
        gradients={"Lift": "dlift*", "Drag": "ddrag*"},
        distributions=dr.Uniform(-0.01, 0.01),
    )
    runs.to_zarr(store)
    with dr.local_cluster(2):
        print(dr.fit(store, output="Drag"))

    compare_starts(runs).savefig(picture, dpi=120)
    print(f"\nWrote {store} and {picture}")


if __name__ == "__main__":
    try:
        main()
    except dr.DistridgeError as error:
        sys.exit(str(error))
