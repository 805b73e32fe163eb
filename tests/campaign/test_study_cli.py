import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from campaign.support import is_alive, notes, plain, wait_until
from click.testing import CliRunner

import distridge as dr
from distridge.campaign.study import Study
from distridge.cli import main

INPUTS = """
[inputs]
mach = { uniform = [0.6, 0.8] }
k = { loguniform = { low = 1e-6, high = 1e-2 } }
z = { beta = [2, 5], count = 2 }

[design]
n = 16
kind = "lhs"
"""
COMMAND = '[simulator]\ncommand = "sh solve.sh {{mach}}"\noutputs = ["lift", "drag"]\nretries = 0\n'


def cli(*args):
    return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


@pytest.fixture
def study(tmp_path):
    (tmp_path / "solve.sh").write_text('case $1 in 0.7*) echo "no convergence" >&2; exit 3;; esac\necho $1 2\n')
    (tmp_path / "study.toml").write_text(INPUTS + COMMAND, encoding="utf-8-sig")
    return tmp_path / "study.toml"


def test_a_study_is_planned_run_extended_and_inspected(study):
    store = study.with_suffix(".zarr")
    assert "16 pending" in cli("sample", study).output
    assert "--extend" in cli("sample", study).output
    assert dr.open_zarr(store).inputs.names == ("mach", "k", "z1", "z2")
    assert "8 done, 8 failed" in cli("run", study).output
    assert "4 pending" in cli("sample", study, "--extend", "-n", 4).output
    report = json.loads(cli("run", study, "--json").stdout)
    assert (report["done"], report["failed"], report["regions"][0]["input"]) == (10, 10, "mach")
    assert "no convergence" in cli("status", store, "--log", report["failures"][0]["row"]).output
    assert "10 × sh exited with status 3" in cli("status", study).output

    (study.parent / "solve.sh").write_text("echo $1 2\n")
    assert "--on-change" in cli("run", study).output
    assert "20 done" in cli("run", study, "--on-change", "keep").output
    np.testing.assert_array_equal(plain(store, "f")[:, 0], plain(store, "x")[:, 0])
    study.write_text(INPUTS.replace("0.8", "0.9") + COMMAND)
    assert "not those that the store was planned with" in cli("run", study).output


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("retries", "retires", "Did you mean 'retries'"),
        ("retries = 0", "timeout = '1h'", "timeout in [simulator] cannot be the str"),
        ("retries = 0", "files = [1]", "files in [simulator] cannot be the list [1]"),
        ("retries = 0", "env = { a = [1] }", "env in [simulator] cannot be"),
        ("retries = 0", "outputs2 = 1", "unknown key"),
        ('["lift", "drag"]', "[[1]]", "outputs in [simulator] cannot be"),
        ("n = 16", "n = true", "n in [design] cannot be the bool"),
        ("[2, 5]", '["2", 5]', "Input 'z'"),
        ("[0.6, 0.8]", "[0.8, 0.6]", "Input 'mach'"),
        ("{ uniform = [0.6, 0.8] }", "[0.6, 0.8]", "write one distribution"),
        ("beta = [2, 5]", "beta = [2]", "scipy.stats.beta does not take"),
        ("beta", "betta", "nor a family of scipy.stats"),
        ("count = 2", "units = 'm'", "beside it only count, unit"),
        ("count = 2", "share_of = 'mix'", "Only 'z' has share_of"),
        ("count = 2", "probabilities = [1]", "for a categorical input"),
        ("beta = [2, 5]", "integer = [2, 5.5]", "whole number"),
        ("beta = [2, 5]", "categorical = 'ab'", "categorical in its entry cannot be"),
        ("[design]", "[correlation]\nmach = 0.5\n[design]", "a line like a.b = 0.5"),
        ("[design]", "[correlation]\nmach.z = 0.5\n[design]", "correlation names ['z']"),
        ("n = 16", "", "how many runs"),
        ("command =", "function = 'a:b'\ncommand =", "exactly one of"),
        ('command = "sh solve.sh {{mach}}"', "function = 'absent_module:f'", "could not be imported"),
        ("[design]", "[design", "TOML"),
    ],
)
def test_a_faulty_study_is_explained(study, old, new, message):
    study.write_text((INPUTS + COMMAND).replace(old, new))
    result = cli("run", study)
    assert result.exit_code == 1
    assert message in result.output
    assert not study.with_suffix(".zarr").exists()


def test_an_edited_design_is_followed_or_refused(study):
    def run(old="", new=""):
        study.write_text((INPUTS + '[simulator]\ncommand = "echo 1"').replace(old, new))
        return cli("run", study).output

    cli("sample", study, "-n", 2)
    assert "2 runs, 2 done" in run()
    first = plain(study.with_suffix(".zarr"), "x")
    assert "5 runs, 5 done" in run("n = 16", "n = 5")
    np.testing.assert_array_equal(plain(study.with_suffix(".zarr"), "x")[:2], first)
    cli("sample", study, "--extend", "-n", 1)
    assert "6 runs, 6 done" in run("n = 16", "n = 5")
    assert "6 runs, 6 done" in run("n = 16", "n = 6")
    assert "none is ever removed" in run("n = 16", "n = 4")
    assert "planned with kind = 'lhs'" in run("lhs", "sobol")
    assert "planned with seed = 0" in run("n = 16", "seed = 1")


@pytest.mark.parametrize("isolate", ["true", "false"])
def test_studies_leave_the_path_alone_and_do_not_share_modules(tmp_path, isolate):
    before = list(sys.path)
    for value in (1, 2):
        (folder := tmp_path / str(value)).mkdir()
        (folder / "model.py").write_text(f"def f(x):\n    import late\n    return {value} + late.K")
        (folder / "late.py").write_text(f"K = {10 * value}")
        (folder / "s.toml").write_text(INPUTS + f'[simulator]\nfunction = "model.py:f"\nisolate = {isolate}')
        Study.read(folder / "s.toml").simulator()
        cli("run", folder / "s.toml")
        assert set(plain(folder / "s.zarr", "f")) == {11 * value}
        assert sys.path == before


@pytest.mark.slow
def test_a_function_runs_on_the_cluster_of_the_study_and_stops_cleanly(study):
    folder = study.parent
    (folder / "model.py").write_text(
        "import os, time\n"
        "def solve(x):\n"
        "    if x[0] > 0.78 and os.path.exists('hang'):\n"
        "        with open('hung', 'a') as log: print(os.getpid(), file=log)\n"
        "        time.sleep(600)\n"
        "    return x[0] ** 2\n"
    )
    study.write_text(
        INPUTS + '[simulator]\nfunction = "model.py:solve"\ngradient = "central"\n[cluster]\nworkers = 2\n'
    )
    (folder / "hang").touch()
    command = [sys.executable, "-m", "distridge", "run", "study.toml"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: notes(folder / "hung"))
        finally:
            process.send_signal(signal.SIGTERM)
        out, err = process.communicate(timeout=120)
    assert (process.returncode, "0 failed" in out, "resumes" in err, "Traceback" in err) == (130, True, True, False), (
        err
    )
    assert not any(map(is_alive, notes(folder / "hung")))
    (folder / "hang").unlink()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    store = folder / "study.zarr"
    np.testing.assert_allclose(plain(store, "grad")[:, 0], 2 * plain(store, "x")[:, 0], rtol=1e-7)


@pytest.mark.slow
def test_a_local_cluster_closes_quietly_in_the_middle_of_a_heartbeat():
    script = (
        "import time, distributed.scheduler, distridge as dr\n"
        "distributed.scheduler.heartbeat_interval = lambda workers: 0.002\n"
        "for _ in range(4):\n"
        "    with dr.local_cluster(2):\n"
        "        time.sleep(1)\n"
    )
    assert (
        "Traceback"
        not in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr
    )
