import json

import numpy as np
import pytest
from deploy.rig import DEPLOY, DISTRIDGE, calls, need, truth, until, write_study

import distridge as dr

pytestmark = pytest.mark.deploy


@pytest.fixture(autouse=True)
def _mpi():
    need("mpiexec", modules=["dask_mpi", "mpi4py", "cryptography"])


def leftovers(host):
    return [line for line in host.run("ps", "-eo", "args").splitlines() if "distridge" in line]


def test_the_batch_script_runs_and_fits_a_study_and_exits(host, tmp_path):
    write_study(tmp_path, 100)
    (tmp_path / "slow").touch()
    script = host.start("bash", DEPLOY / "mpi" / "allocation.sh", SLURM_NTASKS="4", INTERFACE="lo")
    until(lambda: calls(tmp_path), script)
    (tmp_path / "slow").unlink()
    script.output()
    assert "Traceback" not in script.printed()
    assert len(calls(tmp_path)) == 100
    x = np.asarray(dr.open_zarr(tmp_path / "runs.zarr").x)
    np.testing.assert_allclose(dr.load(tmp_path / "model.zarr").predict(x), truth(x), atol=1e-4)
    assert not leftovers(host)


def test_a_study_file_asks_for_mpi(host, tmp_path):
    write_study(tmp_path, 20, '[cluster]\nkind = "mpi"\n')
    assert json.loads(host.run("mpiexec", "-n", 3, *DISTRIDGE, "run", "study.toml", "--json"))["done"] == 20


@pytest.mark.parametrize(
    ("ranks", "arguments", "message"),
    [(3, [], "does not exist"), (3, ["--interface", "ib9"], "interface must name"), (1, [], "mpiexec -n 4")],
)
def test_an_error_ends_every_rank(host, ranks, arguments, message):
    printed = host.run("mpiexec", "-n", ranks, *DISTRIDGE, "fit", "absent.zarr", "--mpi", *arguments, code=1)
    assert printed.count(message) == 1
    assert "Traceback" not in printed
    assert not leftovers(host)
