"""Hosts made of namespaces, the servers that run on them, and a study for them to work on."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

DEPLOY = Path(__file__).parents[2] / "deploy"
DISTRIDGE = [sys.executable, "-m", "distridge"]
DASK = [sys.executable, "-m", "dask"]
PATIENCE = 240
NAMESPACES = {"net": "net", "uts": "uts", "mount": "mnt", "pid": "pid_for_children"}
ACCESS_KEY, SECRET_KEY = "dummy-access-key", "dummy/secret+key-4711"
# The first process of a host reaps orphans, and takes all others with it when its input closes.
INIT = "import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(flush=True); sys.stdin.read()"

MODEL = """
import json, os, pathlib, time

def solve(x):
    here = pathlib.Path(os.environ["STUDY_FOLDER"])
    with open(here / "calls", "a") as calls:
        print(json.dumps([x[0], os.environ.get("SLURM_JOB_ID"), os.environ["OMP_NUM_THREADS"]]), file=calls)
    if (here / "slow").exists():
        time.sleep(1)
    return (x[0] + 2 * x[1]) ** 2
"""
STUDY = """
store = "{store}"
[inputs]
x = {{ uniform = [-1, 1], count = 3 }}
[design]
n = {rows}
[simulator]
function = "model.py:solve"
"""


def need(*programs, modules=()):
    missing = [name for name in programs if not shutil.which(name)]
    missing += [name for name in modules if not importlib.util.find_spec(name)]
    if missing:
        absent(f"{', '.join(missing)} not found: run .ci/install-deploy")


def absent(reason):
    (pytest.fail if "CI" in os.environ else pytest.skip)(reason)


def until(condition, *alive):
    """The first true value of `condition`. Fails at once if one of the processes `alive` ends."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        for process in alive:
            assert process.poll() is None, process.printed()
        assert time.monotonic() < deadline, "\n".join(process.printed() for process in alive)
        time.sleep(0.2)
    return value


def s3_environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": f"http://{endpoint}",
        "AWS_ENDPOINT_URL_S3": f"http://{endpoint}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def write_study(folder, rows, more="", store="runs.zarr"):
    (folder / "model.py").write_text(MODEL)
    (folder / "study.toml").write_text(STUDY.format(store=store, rows=rows) + more)


def calls(folder):
    """The first input, the Slurm job and the threads of each run that was started."""
    path = folder / "calls"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def truth(x):
    return (x[:, 0] + 2 * x[:, 1]) ** 2


def many_rows():
    """Enough for several tasks and, with the noise, several passes."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (220_000, 10))
    return x, truth(x) + x[:, 2] ** 3 + 0.1 * rng.normal(size=len(x))


class Process(subprocess.Popen):
    def __init__(self, command, logs, **options):
        self.logs = [logs.with_suffix(".out"), logs.with_suffix(".err")]
        with open(self.logs[0], "w") as out, open(self.logs[1], "w") as err:
            super().__init__(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=out, stderr=err, **options)

    def printed(self):
        return "".join(path.read_text() for path in self.logs)

    def output(self, code=0):
        """Waits for the end, which must come with this exit code."""
        try:
            self.wait(PATIENCE)
        finally:
            assert self.returncode == code, self.printed()
        return self.logs[bool(code)].read_text()


class Host:
    """Has its own network, which starts as loopback alone, and its own processes, mounts and name."""

    def __init__(self, folder, name):
        need("unshare", "nsenter", "ip")
        self.folder, self.name, self.started = folder, name, []
        self.environment = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
        self.environment |= s3_environment("127.0.0.1:9000") | {"STUDY_FOLDER": str(folder)}
        self.environment["DASK_TEMPORARY_DIRECTORY"] = str(folder / f"{name}-scratch")
        namespaces = ["--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        self._init = subprocess.Popen(
            ["unshare", *namespaces, sys.executable, "-c", INIT], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        if not self._init.stdout.readline():
            self.close()
            absent("Namespaces cannot be made here: run as root")
        self.pid = self._init.pid
        self.run("ip", "link", "set", "lo", "up")
        # Without a second address, look-ups that ask for a configured one find nothing.
        self.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        self.run("hostname", "localhost")

    def start(self, *command, **environment):
        joined = [f"--{kind}=/proc/{self.pid}/ns/{file}" for kind, file in NAMESPACES.items()]
        logs = self.folder / f"{self.name}-{len(self.started)}"
        entering = ["nsenter", *joined, "--", "env", "-C", self.folder]
        self.started.append(Process([*entering, *command], logs, env=self.environment | environment))
        return self.started[-1]

    def run(self, *command, code=0, **environment):
        return self.start(*command, **environment).output(code)

    def python(self, code, **environment):
        return self.run(sys.executable, "-c", f"import distridge as dr, numpy as np\n{code}", **environment)

    def listeners(self):
        return {line.split()[3].rpartition(":")[0] for line in self.run("ss", "-Hltn").splitlines()}

    def close(self):
        self._init.stdin.close()
        self._init.stdout.close()
        for process in [self._init, *self.started]:
            process.wait(PATIENCE)


def signal_inside(process, number):
    """`nsenter` stands between this process and the program, and passes no signal on."""
    (program,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    os.kill(int(program), number)


class Minio:
    """With one bucket, `study`. The host's processes are pointed at it."""

    def __init__(self, host, address="127.0.0.1"):
        need("minio", modules=["s3fs"])
        self.host, self.endpoint = host, f"{address}:9000"
        host.environment |= s3_environment(self.endpoint)
        self.start()
        host.python("import s3fs; s3fs.S3FileSystem().mkdir('study')")

    def start(self):
        self.process = self.host.start(
            *["minio", "server", "minio-data", "--address", self.endpoint, "--certs-dir", "minio-certs"],
            MINIO_ROOT_USER=ACCESS_KEY,
            MINIO_ROOT_PASSWORD=SECRET_KEY,
            MINIO_UPDATE="off",
            MINIO_BROWSER="off",
        )
        until(lambda: "API:" in self.process.printed(), self.process)

    def kill(self):
        signal_inside(self.process, 9)
        self.process.wait(PATIENCE)
