import json
import shutil
import sys

import numpy as np
import pytest
from campaign.support import is_alive, notes, plain, planned

import distridge as dr
from distridge.simulators.base import Request
from distridge.simulators.command import parse_result
from distridge.simulators.fingerprint import Fingerprint, changes


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_templates_files_steps_and_threads(tmp_path):
    path, x = planned(tmp_path, 4)
    (tmp_path / "case.cfg.in").write_bytes(b"% caf\xe9 ${HOME} {a}\r\n{{x1}} {{ x2:.2f }}\r\n")
    (tmp_path / "mesh").write_text("5")
    (tmp_path / "solve.sh").write_text("tail -n 1 case.cfg > out; cat mesh >> out; echo 9 > mesh; echo working")
    command = dr.Command(
        [["sh", "solve.sh"], ["sh", "-c", 'echo " $OMP_NUM_THREADS $EXTRA" >> out']],
        templates="case.cfg.in",
        files=["mesh"],
        result="out",
        outputs=list("abcde"),
        threads=2,
        env={"EXTRA": 8},
    )
    assert dr.evaluate(path, command).done == 4
    np.testing.assert_array_equal(plain(path, "f"), [[a, float(f"{b:.2f}"), 5, 2, 8] for a, b, _ in x])
    (first,) = tmp_path.glob("runs.zarr.work/row-000000-*")
    assert (first / "case.cfg").read_bytes().startswith(b"% caf\xe9 ${HOME} {a}\r\n")
    assert (first / "stdout.log").read_text() == "working\n"
    assert (tmp_path / "mesh").read_text() == "5"


def test_shell_characters_reach_the_command_as_text(tmp_path):
    names = ["a; touch hacked", "$(touch hacked)", "`touch hacked`", 'it\'s "q" \\1 * > hacked', "t:u|v&"]
    folder = tmp_path / "a b; touch hacked"
    path, x = planned(folder, 2, dict.fromkeys(names, dr.Uniform(-2, -1)))
    (tmp_path / "show.py").write_text("import json, sys; json.dump(sys.argv[1:], open('args', 'w')); print(1)")
    placeholders = [f"{{{{{name}}}}}" for name in names]
    command = dr.Command([sys.executable, "show.py", *names, *placeholders])
    assert dr.Command("echo " + " ".join(placeholders)).steps == [["echo", *placeholders]]
    assert dr.evaluate(path, command).done == 2
    (first,) = folder.glob("runs.zarr.work/row-000000-*")
    assert json.loads((first / "args").read_text()) == names + [repr(value) for value in x[0].tolist()]
    assert json.loads((first / "inputs.json").read_text()) == dict(zip(names, x[0], strict=True))
    assert not list(tmp_path.rglob("hacked"))


def test_each_failed_attempt_keeps_its_directory_and_log(tmp_path):
    path, _ = planned(tmp_path, 1, {"mode": dr.Uniform(0, 0.4)})
    dr.extend(path, x=[1, 2, 3, 4])
    (tmp_path / "result").write_text("99")
    (tmp_path / "solve.sh").write_text(
        "echo mode $1 >&2\ncase $1 in\n0) echo 1 > result;;\n1) exit 7;;\n2) ;;\n3) echo diverged > result;;\n"
        f"4) sleep 600 & echo $! >> '{tmp_path}/pids'; wait;;\nesac"
    )
    command = dr.Command("sh solve.sh {{mode:.0f}}", files="result", result="result", keep="failed", workdir="work")
    report = dr.evaluate(path, command, timeout=3, retries=1)
    reasons = ["sh exited with status 7", "did not write result", "result is not a result", "Timed out"]
    for failure, reason in zip(report.failures, reasons, strict=True):
        assert reason in failure.reason
        assert f"mode {failure.row}" in failure.log
    assert sorted(int(entry.name.split("-")[1]) for entry in (tmp_path / "work").iterdir()) == [1, 1, 2, 2, 3, 3, 4, 4]
    assert [is_alive(pid) for pid in notes(tmp_path / "pids")] == [False, False]


def test_a_reader_gives_values_and_gradients(tmp_path):
    path, x = planned(tmp_path, 2)

    def read(directory):
        values = np.loadtxt(directory / "stdout.log")
        return {"lift": values[0], "drag": values[1]}, {"drag": values}

    dr.evaluate(path, dr.Command("echo {{x1}} {{x2}} {{x3}}", result=read), gradient=True)
    np.testing.assert_array_equal(plain(path, "grad")[:, 1], x)


def test_a_missing_program_stops_the_campaign_and_fails_no_row(tmp_path):
    path, _ = planned(tmp_path, 4)
    with pytest.raises(dr.DistridgeError, match="no-such-solver could not be started"):
        dr.evaluate(path, dr.Command("no-such-solver"))
    assert dr.status(path).pending == 4


@pytest.mark.parametrize(
    "text", ["1.5D+00, 3 4", "# f, then grad\r\n1.5\r\n3\r\n4", '{"f": 1.5, "grad": [3, 4]}', "[1.5, [3, 4]]"]
)
def test_forms_of_a_result(text):
    f, grad = parse_result(text, Request(("a", "b"), gradient=True))
    assert (np.ravel(f).tolist(), np.ravel(grad).tolist()) == ([1.5], [3, 4])


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ("solver {{mach}}", {}, "names no input"),
        ("solver {{x1:d}}", {}, "no valid format"),
        ("solver > out", {}, "not run by a shell"),
        ("solver 'open", {}, "cannot be split"),
        ([], {}, "must be a string"),
        ("solver", {"templates": "absent.cfg"}, "does not exist"),
        ("solver", {"files": [1]}, "must be paths"),
        ("solver", {"templates": {"a": None}}, "must be paths"),
        ("solver", {"result": "../shared.txt"}, "own directory"),
        ("solver", {"files": {"all": "."}}, "Set workdir"),
    ],
)
def test_a_faulty_command_is_refused_before_any_run(tmp_path, args, options, message):
    path, _ = planned(tmp_path, 2)
    with pytest.raises(dr.DistridgeError, match=message):
        dr.evaluate(path, dr.Command(args, **options))
    assert [entry.name for entry in tmp_path.iterdir()] == ["runs.zarr"]


def test_a_command_changes_with_its_files_and_not_with_their_place_or_comments(tmp_path):
    texts = {"solve.py": "print(1)", "prepare.sh": "true", "case.in": "cfl = 1", "mesh": "1 2"}

    def digests(edits):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        for name, text in (texts | edits).items():
            (folder / name).write_text(text)
        steps = [[shutil.which("sh"), "prepare.sh"], [sys.executable, folder / "solve.py"]]
        return Fingerprint(dr.Command(steps, templates="case.in", files="mesh", base=folder).identity()).digests

    original = digests({})
    assert changes(original, digests({"solve.py": "print(1)  # one", "prepare.sh": "# first\ntrue"})) == []
    for name, part in {"solve.py": "command", "prepare.sh": "command", "case.in": "templates", "mesh": "files"}.items():
        assert changes(original, digests({name: "print(2)"})) == [part]


def test_another_program_of_the_same_name_on_the_path_is_a_change(tmp_path, monkeypatch):
    def digests(folder, text):
        program = tmp_path / folder / "solver"
        program.parent.mkdir()
        program.write_text(f"#!/bin/sh\n{text}\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(program.parent))
        return Fingerprint(dr.Command(["solver"]).identity()).digests

    original = digests("7.0", "echo 1")
    assert changes(original, digests("copy", "echo 1")) == []
    assert changes(original, digests("8.0", "echo 2")) == ["command"]
