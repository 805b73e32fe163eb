"""A PDE with 100 random coefficients: plan the runs, evaluate them on a local cluster, and fit a ridge surrogate.

    python examples/elliptic_pde.py

The simulator solves −∇·(a∇u) = 1 on the unit square, with u = 0 on the left, top and bottom and no flux through the
right side, and returns the mean of u along the right side. log a is a Gaussian random field with covariance
exp(−‖s − t‖₁ / CORRELATION_LENGTH), and the inputs are the first 100 coefficients of its Karhunen–Loève expansion.
The problem follows Constantine, Dow and Wang, arXiv 1304.2070.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

import distridge as dr
from distridge.errors import import_extra

INPUTS = {f"x{number}": dr.Normal(0, 1) for number in range(1, 101)}
OUTPUT = "mean_u"
CELLS = 40  # along each side
CORRELATION_LENGTH = 1.0
RUNS = 512


def simulator(x: np.ndarray) -> tuple[float, np.ndarray]:
    """The output and its gradient for the coefficients x (100,)."""
    basis = modes()
    value, sensitivity = solve(basis @ x)
    return value, np.tensordot(sensitivity, basis, 2)


def solve(log_a: np.ndarray) -> tuple[float, np.ndarray]:
    """Finite volumes on n × n cells, indexed [row, column]. Gives the output, and its derivative by each log a."""
    n = len(log_a)
    jump = jumps(n)
    resistivity = np.exp(-log_a.ravel())
    # The half cells on the two sides of a face conduct in series.
    conductance = 2 / (abs(jump) @ resistivity)
    factors = splu((jump.T @ sparse.diags_array(conductance) @ jump).tocsc())
    u = factors.solve(np.full(n * n, 1 / n**2))

    # With no flux through the right side, the last column gives u there to second order.
    average = np.zeros((n, n))
    average[:, -1] = 1 / n
    # The matrix is symmetric, so its factors serve the adjoint too: one more solve gives every derivative.
    adjoint = factors.solve(average.ravel())
    by_conductance = -(jump @ adjoint) * (jump @ u)
    by_log_a = resistivity * (abs(jump).T @ (by_conductance * conductance**2 / 2))
    return float(average.ravel() @ u), by_log_a.reshape(n, n)


def jumps(n: int) -> sparse.csr_array:
    """The change in u across each face that carries flux, (faces, cells). Beyond the boundary u is 0."""
    line, same = sparse.eye_array(n + 1, n) - sparse.eye_array(n + 1, n, k=-1), sparse.eye_array(n)
    return sparse.vstack([sparse.kron(line, same), sparse.kron(same, line.tocsr()[:-1])], format="csr")


def modes() -> np.ndarray:
    """The leading Karhunen–Loève modes times their standard deviations, (CELLS, CELLS, inputs)."""
    centres = (np.arange(CELLS) + 0.5) / CELLS
    variances, vectors = np.linalg.eigh(np.exp(-abs(centres[:, None] - centres) / CORRELATION_LENGTH))
    # LAPACK may pick either sign, and an input must mean the same on every machine.
    line = vectors * np.sign(vectors[0]) * np.sqrt(variances)
    # The covariance is a product of two one-dimensional ones, and so are its modes.
    order = np.argsort(-np.outer(variances, variances), axis=None, kind="stable")
    rows, columns = np.divmod(order[: len(INPUTS)], CELLS)
    return line[:, None, rows] * line[None, :, columns]


def draw(model: dr.RidgeModel, store: Path, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 3))
    dr.plot.eigenvalues(model, ax=left, most=10)
    left.set_title(f"Of {len(INPUTS)} directions, one dominates")
    dr.plot.shadow(model, store, ax=right)
    right.set(title="The runs, seen along that direction", ylabel="Mean of u, right side")
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", nargs="?", type=Path, help="keep the runs in this Zarr store, or resume it")
    parser.add_argument("--picture", type=Path, metavar="PATH", help="draw the result (needs the extra `plot`)")
    arguments = parser.parse_args()
    if picture := arguments.picture:
        import_extra("matplotlib", "plot")
        if not (picture.parent.is_dir() and picture.suffix.lower() in (".png", ".pdf", ".svg")):
            parser.error(f"--picture needs a .png, .pdf or .svg file in a folder that exists, got {picture}.")

    with TemporaryDirectory() as scratch, dask.config.set(temporary_directory=scratch), dr.local_cluster(2):
        store = arguments.store or Path(scratch) / "runs.zarr"
        if not any(store.glob("*")):
            dr.sample(store, INPUTS, RUNS)
        print(dr.evaluate(store, simulator, gradient=True, outputs=OUTPUT), end="\n\n")
        model = dr.fit(store)
        print(model)
        if picture:
            draw(model, store, picture)


if __name__ == "__main__":
    try:
        main()
    except dr.DistridgeError as error:
        sys.exit(str(error))
