"""Put the NACA0012 study and its mesh in a new folder, ready for `distridge run FOLDER/study.toml`.

The mesh is the SU2 project's, published as QuickStart/mesh_NACA0012_inv.su2 at github.com/su2code/SU2.
"""

import argparse
import shutil
from pathlib import Path

STUDY_FILES = ("study.toml", "naca0012.cfg.in", "read_su2.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mesh", type=Path, help="the path of mesh_NACA0012_inv.su2")
    parser.add_argument("folder", type=Path, help="a new folder for the study and its results")
    arguments = parser.parse_args()
    mesh, folder = arguments.mesh, arguments.folder
    if not mesh.is_file():
        parser.error(f"{mesh} is not a file. Get QuickStart/mesh_NACA0012_inv.su2 from github.com/su2code/SU2.")
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        parser.error(f"{folder} cannot be made: {error.strerror}. Name a new folder.")
    for name in STUDY_FILES:
        shutil.copyfile(Path(__file__).with_name(name), folder / name)
    shutil.copyfile(mesh, folder / "mesh.su2")
    print(f"Wrote {folder / 'study.toml'}. Pass it to `distridge run`.")


if __name__ == "__main__":
    main()
