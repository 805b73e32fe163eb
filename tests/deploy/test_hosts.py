"""Workers on hosts of their own, which reach the head over a bridge and share none of its data."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from deploy.rig import DASK, DISTRIDGE, Minio, calls, many_rows, signal_inside, until, write_study

import distridge as dr

pytestmark = pytest.mark.deploy

# These addresses exist only inside the hosts' namespaces, which have no route to anywhere else.
HEAD = "192.0.2.1"
SCHEDULER = f"tcp://{HEAD}:8786"
STORE = "s3://study/runs.zarr"
FIT = [*DISTRIDGE, "fit", "--scheduler", SCHEDULER, "--dim", 2, "--degree", 3, "-o", "model.zarr"]
# Holds a worker in a later pass, when it has rows in its memory that the fit relies on.
HOLD = """
import pathlib, time
from distridge.data.blocks import Span

def held(span, rows=Span.__iter__):
    if not span.is_stored:
        pathlib.Path("held").touch()
        while not pathlib.Path("go").exists():
            time.sleep(0.1)
    return rows(span)

Span.__iter__ = held
"""


class Network:
    def __init__(self, hosts):
        self._hosts, self._workers = hosts, 0
        self.head = hosts("head")
        self.private = self.head.folder / "private"
        self.private.mkdir()
        self.head.run("sh", "-ec", f"ip link add net type bridge; ip a add {HEAD}/24 dev net; ip link set net up")
        listen = ["--host", HEAD, "--dashboard-address", "127.0.0.1:0"]
        self.scheduler = self.head.start(*DASK, "scheduler", *listen)

    def add_worker(self, name, *options, **environment):
        self._workers += 1
        host, address = self._hosts(name), f"192.0.2.{self._workers + 1}"
        host.environment |= {key: value for key, value in self.head.environment.items() if key.startswith("AWS_")}
        link = ["ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", str(host.pid)]
        # From outside, where the other host's process has this number.
        subprocess.run(["nsenter", f"--net=/proc/{self.head.pid}/ns/net", *link], check=True)
        self.head.run("ip", "link", "set", name, "master", "net", "up")
        host.run("sh", "-ec", f"hostname {name}; ip a add {address}/24 dev eth0; ip link set eth0 up")
        host.run("mount", "-t", "tmpfs", "none", self.private)
        listen = ["--host", address, "--dashboard-address", "127.0.0.1:0"]
        worker = host.start(*DASK, "worker", SCHEDULER, "--no-nanny", "--nthreads", 1, *listen, *options, **environment)
        until(lambda: "Registered to" in worker.printed(), worker, self.scheduler)
        return worker


@pytest.fixture
def network(hosts):
    return Network(hosts)


def other_installation(folder, kind):
    """The environment of a worker on which distridge is of another version, or does not import."""
    package = folder / kind / "distridge"
    if kind == "absent":
        package.mkdir(parents=True)
        (package / "__init__.py").write_text("raise ModuleNotFoundError(\"No module named 'distridge'\")")
    else:
        shutil.copytree(Path(dr.__file__).parent, package)
        with open(package / "__init__.py", "a") as file:
            file.write('__version__ = "0.0.7"\n')
    return {"PYTHONPATH": str(package.parent)}


def small_store(path):
    x, f = many_rows()
    dr.Samples(x[:200], f[:200]).to_zarr(path)
    return path


def test_a_store_that_workers_cannot_see_is_refused(network, tmp_path):
    network.add_worker("one")
    write_study(tmp_path, 20, store="private/planned.zarr")
    run = [*DISTRIDGE, "run", "study.toml", "--scheduler", SCHEDULER]
    for command in (run, [*FIT, small_store(network.private / "runs.zarr")]):
        message = network.head.run(*command, code=1)
        assert "1 of 1 workers cannot take part. At tcp://192.0.2.2" in message
        assert "shared file system or an object store" in message
    assert not calls(tmp_path)


@pytest.mark.parametrize(("kind", "words"), [("older", "has distridge 0.0.7"), ("absent", "did not import")])
def test_another_installation_is_refused(network, tmp_path, kind, words):
    network.add_worker("good")
    network.add_worker("bad", **other_installation(tmp_path, kind))
    write_study(tmp_path, 20, store="planned.zarr")
    run = [*DISTRIDGE, "run", "study.toml", "--scheduler", SCHEDULER]
    for command in (run, [*FIT, small_store(tmp_path / "runs.zarr")]):
        message = network.head.run(*command, code=1)
        assert "1 of 2 workers cannot take part. At tcp://192.0.2.3" in message
        assert words in message
    assert not calls(tmp_path)


@pytest.mark.parametrize("verb", ["fit", "run"])
@pytest.mark.parametrize(
    ("kind", "words"), [("older", "has distridge 0.0.7"), ("absent", "did not import"), ("", "shared file system")]
)
def test_a_worker_that_joins_later_fails_as_clearly(network, tmp_path, verb, kind, words):
    write_study(tmp_path, 20, store="private/planned.zarr")
    run = [*DISTRIDGE, "run", "study.toml", "--scheduler", SCHEDULER]
    command = network.head.start(*(run if verb == "run" else [*FIT, small_store(network.private / "runs.zarr")]))
    until(lambda: "has no workers" in command.printed(), command)
    network.add_worker("late", **(other_installation(tmp_path, kind) if kind else {}))
    message = command.output(code=1)
    assert words in message
    assert "Traceback" not in message


@pytest.mark.parametrize("fault", ["killed", "cut off", "joined"])
def test_losing_and_gaining_workers_changes_nothing(network, tmp_path, fault):
    Minio(network.head, HEAD)
    x, f = many_rows()
    dr.Samples(x, f).to_zarr(network.private / "runs.zarr")
    network.head.python(f"dr.open_zarr('private/runs.zarr').to_zarr({STORE!r})")
    (tmp_path / "hold.py").write_text(HOLD)
    victim = network.add_worker("victim", "--preload", "hold.py")
    network.add_worker("steady")
    fit = network.head.start(*FIT, STORE)
    until((tmp_path / "held").exists, fit)
    if fault == "killed":
        signal_inside(victim, 9)
    elif fault == "cut off":
        network.head.run("ip", "link", "set", "victim", "nomaster")
    else:
        network.add_worker("joiner")
    (tmp_path / "go").touch()
    fit.output()
    model, expected = dr.load(tmp_path / "model.zarr"), dr.fit(network.private / "runs.zarr", dim=2, degree=3)
    assert (model.report.rows_used, model.report.passes) == (len(x), expected.report.passes)
    np.testing.assert_allclose(model.predict(x[:1000]), expected.predict(x[:1000]), atol=1e-9)
