"""The angle between the first eigenvector of drag in a campaign and that of the public runs.

NACA0012.txt is Lukaczyk and Constantine's, published at github.com/paulcon/as-data-sets. This needs the extra `tables`.
"""

import argparse
import sys

import numpy as np
from scipy.linalg import subspace_angles

import distridge as dr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", help="the campaign's study.zarr")
    parser.add_argument("table", help="the path of NACA0012.txt")
    arguments = parser.parse_args()
    public = dr.read_table(
        arguments.table,
        inputs="x*",
        outputs="Drag",
        gradients={"Drag": "ddrag*"},
        distributions=dr.Uniform(-0.01, 0.01),
    )
    ours, theirs = (dr.active_subspace(runs, output="Drag").eigenvectors[:, :1] for runs in (arguments.store, public))
    print(f"Angle between the first eigenvectors of drag: {np.degrees(subspace_angles(ours, theirs)[0]):.2f}°")


if __name__ == "__main__":
    try:
        main()
    except dr.DistridgeError as error:
        sys.exit(str(error))
