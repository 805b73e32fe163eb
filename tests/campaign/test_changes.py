"""Edits to a simulator's files, between campaigns and during one."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from campaign.support import note, notes, plain, planned, wait_until
from click.testing import CliRunner

import distridge as dr
from distridge.campaign import file_watch
from distridge.cli import main
from distridge.data.objects import Objects
from distridge.simulators.contents import Contents
from distridge.simulators.trace import Touched
from distridge.simulators.tracing.sitecustomize import READ, stamp

FUNCTION = 'function = "model.py:f"'
PYTHON = f'command = ["{sys.executable}", "solve.py"]'
READS = "import os\ndef f(x):\n    return float(open(os.path.dirname(__file__) + '/k.dat').read())"
# The simulator and its files, of which the last is edited. FOLDER stands for the study's.
CASES = {
    "package without __init__": (
        FUNCTION,
        {"model.py": "import pkg.solver\ndef f(x): return pkg.solver.g()", "pkg/solver.py": "def g(): return 1.0"},
    ),
    "module as an argument": (
        FUNCTION,
        {"model.py": "import k\ndef g(p): return getattr(p, 'k'.upper())\ndef f(x): return g(k)", "k.py": "K = 1.0"},
    ),
    "imports in functions": (
        FUNCTION,
        {
            "model.py": "def f(x):\n    from pkg import solver\n    return solver.g()",
            "pkg/solver.py": "def g():\n    import k\n    return k.K",
            "k.py": "K = 1.0",
        },
    ),
    "reassigned global": (FUNCTION, {"model.py": "K = 1.0\ndef f(x):\n    global K\n    K = abs(K)\n    return K"}),
    "data file": (FUNCTION, {"model.py": READS, "k.dat": "1.0"}),
    "data file, not isolated": (FUNCTION + "\nisolate = false", {"model.py": READS, "k.dat": "1.0"}),
    "script that a function starts": (
        FUNCTION,
        {
            "model.py": "import os, subprocess\ndef f(x):\n"
            "    return float(subprocess.check_output(['sh', 'k.sh'], cwd=os.path.dirname(__file__)))",
            "k.sh": "echo 1.0",
        },
    ),
    "helper of a script": (PYTHON, {"solve.py": "import k\nprint(k.K)", "k.py": "K = 1.0"}),
    "helper behind a shell script": (
        'command = "sh run.sh"\nenv = { PYTHONPATH = "FOLDER/pkg" }',
        {"run.sh": f"{sys.executable} -c 'import k; print(k.K)'", "pkg/k.py": "K = 1.0"},
    ),
    "script behind a shell script": (
        'command = "sh run.sh"',
        {"run.sh": f'{sys.executable} "$(dirname "$0")/solve.py"', "solve.py": "print(1.0)"},
    ),
    "argument": ('command = ["cat", "FOLDER/k.dat"]', {"k.dat": "1.0"}),
    "line for a shell": ('command = ["sh", "-c", "cat <\'FOLDER/k.dat\'"]', {"k.dat": "1.0"}),
    "folder in files": ('command = "cat pkg/k.dat"\nfiles = "pkg"', {"pkg/k.dat": "1.0"}),
}
EVERYDAY = ("module as an argument", "imports in functions", "data file, not isolated", "helper of a script")


@pytest.fixture(autouse=True)
def no_doubt(monkeypatch):
    monkeypatch.setattr(file_watch, "DOUBT_SECONDS", 0)


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=() if case in EVERYDAY else pytest.mark.slow) for case in CASES]
)
def test_an_edit_is_a_change_and_a_comment_or_a_copied_folder_is_none(tmp_path, case):
    simulator, files = CASES[case]
    original, copy = tmp_path / "a study", tmp_path / "its copy"
    (original / "pkg").mkdir(parents=True)
    for name, text in files.items():
        (original / name).write_text(text)

    def run(folder, rows, *options):
        study = f"[inputs]\na = {{ uniform = [0, 1] }}\n[design]\nn = {rows}\n[simulator]\n{simulator}"
        (folder / "study.toml").write_text(study.replace("FOLDER", str(folder)))
        return CliRunner().invoke(main, ["run", str(folder / "study.toml"), *options], catch_exceptions=False).output

    assert "1 done" in run(original, 1)
    edited = shutil.copytree(original, copy, ignore=shutil.ignore_patterns("__pycache__")) / name
    if edited.suffix != ".dat":
        edited.write_text(f"# Why.\n\n{text}\n")
    assert "1 done" in run(copy, 1)
    edited.write_text(text.replace("1.0", "100.0"))
    assert "different simulator" in run(copy, 2)
    assert "2 done" in run(copy, 2, "--on-change", "keep")
    assert plain(copy / "study.zarr", "f").tolist() == [1, 100]


def test_a_module_that_is_imported_from_its_bytecode_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "compiled_before.py").write_text("K = 1")
    subprocess.run([sys.executable, "-m", "compileall", "-q", tmp_path], check=True)
    path, _ = planned(tmp_path, 1)

    def simulator(x):
        return __import__("compiled_before").K

    dr.evaluate(path, simulator)
    (tmp_path / "compiled_before.py").write_text("K = 20")
    with pytest.raises(dr.DistridgeError, match=r"What changed: \S*compiled_before\.py"):
        dr.evaluate(path, simulator)


def test_a_deleted_file_is_a_change_unless_it_is_untracked(tmp_path, monkeypatch):
    path, _ = planned(tmp_path / "run[1]", 1)
    monkeypatch.chdir(path.parent)
    Path("k.dat").write_text("1")

    def simulator(x):
        return float(Path("k.dat").read_text()) if os.path.exists("k.dat") else 0

    dr.evaluate(path, simulator)
    os.remove("k.dat")
    with pytest.raises(dr.DistridgeError, match=r"What changed: \S*k\.dat"):
        dr.evaluate(path, simulator)
    assert dr.evaluate(path, simulator, untracked="k.dat").done == 1


def test_what_a_simulator_writes_or_only_shows_is_no_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, _ = planned(tmp_path, 3)
    for name in ("count", "out", "table"):
        Path(name).write_text("0")
    Path("shown.py").write_text("1")

    def simulator(x):
        Path("count").write_text(str(int(Path("count").read_text()) + 1))
        Path("draft").write_text(Path("table").read_text() + "0")
        os.replace("draft", "table")
        subprocess.run(["sh", "-c", f"echo {x[0]} > out; echo {x[1]} > unnamed$0", "1"], check=True)
        __import__("linecache").getline("shown.py", 1)
        return [float(Path(name).read_text()) for name in ("count", "out", "unnamed1")]

    for rows in (4, 5):
        dr.extend(path, 1)
        assert dr.evaluate(path, simulator, scheduler="synchronous").done == rows
        Path("shown.py").write_text("2")
    np.testing.assert_array_equal(plain(path, "f"), np.column_stack([range(1, 6), plain(path, "x")[:, :2]]))


def test_a_log_among_the_arguments_is_no_change(tmp_path):
    path, _ = planned(tmp_path, 3)
    command = dr.Command(["sh", "-c", 'echo 1 | tee -a "$0"', tmp_path / "log"])
    for on_change in ("error", "error", "rerun"):
        dr.extend(path, 1)
        dr.evaluate(path, command, on_change=on_change)
    assert len(notes(tmp_path / "log")) == 5 + 6


def test_what_a_simulator_does_to_its_variables_is_no_change(tmp_path):
    path, _ = planned(tmp_path, 1)
    calls = []
    for _ in range(3):
        dr.extend(path, 1)
        dr.evaluate(path, lambda x: calls.append(x) or 1, isolate=False)
    assert len(calls) == 4


def gated(kind, folder):
    """Gives what k.dat holds. Its run number N waits, after it has read that, while there is a file stop-N."""
    wait = f"cd {folder}; echo >> log; while test -e stop-$(wc -l < log); do sleep 0.01; done"
    (folder / "wait.sh").write_text(wait)
    (folder / "k.dat").write_text("1")
    (folder / "solve.sh").write_text(f"cat k.dat; {wait}")
    (folder / "k.sh").write_text(f"echo 1; {wait}")
    (folder / "k").write_text(f"#!/bin/sh\necho 1; {wait}")
    (folder / "k").chmod(0o755)

    def function(x):
        value = float((folder / "k.dat").read_text())
        subprocess.run(["sh", folder / "wait.sh"], check=True)
        return value

    return {
        "files": (dr.Command("sh solve.sh", files="k.dat", base=folder), folder / "k.dat"),
        "script": (dr.Command("sh k.sh", base=folder), folder / "k.sh"),
        "program": (dr.Command("k", env={"PATH": f"{folder}:{os.environ['PATH']}"}), folder / "k"),
        "function": (function, folder / "k.dat"),
    }[kind]


def evaluate_with_edit(path, simulator, run, edit, **options):
    gate = path.with_name(f"stop-{run}")
    gate.touch()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(dr.evaluate, path, simulator, scheduler="synchronous", **options)
        try:
            wait_until(lambda: len(notes(path.with_name("log"))) == run or running.done())
            edit()
        finally:
            gate.unlink()
        return running.result()


@pytest.mark.parametrize(
    ("kind", "run"), [("files", 3), ("script", 1), ("program", 1), ("function", 1), ("function", 3)]
)
def test_an_edit_during_a_campaign_stops_it_and_mixes_nothing(tmp_path, kind, run):
    path, _ = planned(tmp_path, 5)
    simulator, file = gated(kind, tmp_path)
    text = file.read_text()
    with pytest.raises(dr.DistridgeError, match=f"{file.name} changed while the campaign ran"):
        evaluate_with_edit(path, simulator, run, lambda: file.write_text(text.replace("1", "7", 1)))
    assert (dr.status(path).done, dr.status(path).failed) == (run - 1, 0)
    file.write_text(text)
    dr.evaluate(path, simulator, scheduler="synchronous")
    assert plain(path, "f").tolist() == [1] * 5


def test_an_edit_that_is_undone_during_the_run_that_read_it_stops_the_campaign(tmp_path):
    (tmp_path / "store").mkdir()
    data, contents = tmp_path / "k.dat", Contents()
    data.write_text("1")
    tracking = file_watch.Tracking([], [], {str(data): contents.digest(str(data))})
    watch = file_watch.FileWatch(tracking, Objects("", str(tmp_path / "store")), "first")
    with pytest.raises(dr.DistridgeError, match="changed while"):
        watch.after(Touched(0, {str(data): {READ: stamp(data) - 1}}), None, succeeded=True)


def test_a_comment_during_a_campaign_does_not_stop_it(tmp_path):
    path, _ = planned(tmp_path, 3)
    simulator, file = gated("script", tmp_path)
    assert evaluate_with_edit(path, simulator, 1, lambda: note(file, "\n# Why.")).done == 3


def test_an_untracked_file_may_change(tmp_path):
    path, _ = planned(tmp_path, 2)
    simulator, file = gated("function", tmp_path)
    evaluate_with_edit(path, simulator, 1, lambda: file.write_text("7"), untracked=tmp_path / "*.dat")
    assert plain(path, "f").tolist() == [1, 7]


def test_a_worker_learns_from_the_store_what_another_has_read(tmp_path):
    (tmp_path / "store").mkdir()
    data, objects = tmp_path / "k.dat", Objects("", str(tmp_path / "store"))

    def first_run_of_a_worker(text):
        data.write_text(text)
        touched = Touched(stamp(data) + 1, {str(data): {READ: stamp(data)}})
        file_watch.FileWatch(file_watch.Tracking([], []), objects, "first").after(touched, None, succeeded=True)

    first_run_of_a_worker("1")
    with pytest.raises(dr.DistridgeError, match="differs between workers"):
        first_run_of_a_worker("2")
    first_run_of_a_worker("1")


def test_a_version_is_a_change(tmp_path):
    path, _ = planned(tmp_path, 1)
    for _ in range(2):
        dr.evaluate(path, np.sum, version="7.1", isolate=False)
    with pytest.raises(dr.DistridgeError, match="What changed: version="):
        dr.evaluate(path, np.sum, version="7.2", isolate=False)


def test_a_campaign_of_an_earlier_release_asks_once(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "formats" / "version-1.zip", tmp_path)
    path, options = tmp_path / "campaign.zarr", {"gradient": True, "isolate": False}

    def simulator(x):
        return 1.0, x

    with pytest.raises(dr.DistridgeError, match="earlier distridge"):
        dr.evaluate(path, simulator, **options)
    dr.evaluate(path, simulator, on_change="keep", **options)
    assert dr.evaluate(path, simulator, **options).done == 24
    assert (plain(path, "f") == 1).sum() == 14


def test_the_sitecustomize_of_the_site_still_runs(tmp_path):
    path, _ = planned(tmp_path, 1)
    (tmp_path / "sitecustomize.py").write_text("K = 5")
    program = [sys.executable, "-c", "import sys; print(sys.modules['sitecustomize'].K)"]
    dr.evaluate(path, dr.Command(program, env={"PYTHONPATH": tmp_path}))
    assert plain(path, "f") == [5]
