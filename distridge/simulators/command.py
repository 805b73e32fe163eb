"""An external program as a simulator."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from distridge.errors import DistridgeError, check_choice, check_count
from distridge.numerics.arrays import Array
from distridge.simulators.base import Request, RunFailed, Simulator, Unavailable, ending, kept_outputs
from distridge.simulators.contents import SCRIPT_SUFFIXES, Contents
from distridge.simulators.placeholders import Template
from distridge.simulators.places import is_own_file
from distridge.simulators.shell import inline_script, is_script
from distridge.simulators.trace import traced
from distridge.simulators.tracing.sitecustomize import paths_in

SHELL_OPERATORS = {"|", "||", "&&", ";", "&", "<", ">", ">>", "2>", "2>&1"}
LOGS = ("stdout.log", "stderr.log")
INPUTS = "inputs.json"
WORD = (str, os.PathLike, int, float)

PathLike = str | os.PathLike[str]
Files = PathLike | Iterable[PathLike] | Mapping[str, PathLike]


class Command(Simulator):
    """Runs a program, without a shell, in a new directory for each attempt.

    `{{name}}` or `{{name:.6e}}` in an argument or a template stands for the value of that input. An integer takes
    `{{name:d}}`, and a category gives its label, quoted where a shell reads it. The directory also gets `inputs.json`,
    and what the program prints goes to `stdout.log` and `stderr.log`.

    Args:
        args: the program and its arguments, as a list or one string. A list of lists runs several in turn.
        templates: files to write with the inputs filled in, as paths or as a mapping of new names to paths.
            A path's ending `.in` or `.template` is dropped.
        files: files and folders to copy as they are, given in the same way.
        result: the name of the file that holds the result, or a function that reads it from the directory and
            returns what a Python simulator would. By default it is the last line printed.
        outputs: the names of the outputs, or a mapping of each name to its `Output`.
        threads: the cores that one run uses, set in OMP_NUM_THREADS and the like.
        env: more environment variables. They are never saved.
        workdir: where the attempts' directories go. By default it is the store's path with `.work` added.
        keep: "all" directories, or only those of attempts that "failed".
        base: the folder that relative paths start from. By default it is the current one.

    Example:
        >>> dr.sample("runs.zarr", {"a": dr.Uniform(0, 1), "b": dr.Normal()}, 4)
        >>> dr.evaluate("runs.zarr", dr.Command(["awk", "BEGIN { print {{a}} * ({{b}}) }"])).done
        4
    """

    def __init__(
        self,
        args: str | Sequence[PathLike] | Sequence[Sequence[PathLike]],
        *,
        templates: Files = (),
        files: Files = (),
        result: PathLike | Callable[[Path], Any] | None = None,
        outputs: str | Iterable[str] | Mapping[str, Any] | None = None,
        threads: int = 1,
        env: Mapping[str, Any] | None = None,
        workdir: PathLike | None = None,
        keep: str = "all",
        base: PathLike = ".",
    ) -> None:
        home = Path(base).resolve()
        self.files = _by_name("files", files, home)
        sources = _by_name("templates", templates, home, endings=(".in", ".template"))
        # Any byte survives this round trip, so a template's encoding and line ends are kept.
        self.templates = {name: _read_template(path) for name, path in sources.items()}
        self.steps = [self._located(step, home) for step in _steps(args)]
        self.result = result if result is None or callable(result) else _inside("result", result)
        self.outputs = kept_outputs(outputs)
        self.threads = check_count("threads", threads)
        self.env = {str(name): str(value) for name, value in (env or {}).items()}
        self.workdir = None if workdir is None else home / Path(workdir).expanduser()
        self.keeps_successes = check_choice("keep", keep, ("all", "failed")) == "all"
        self.home: str = str(home)

    def __repr__(self) -> str:
        return f"Command({'; '.join(map(shlex.join, self.steps))})"

    def workspace(self, default: Path) -> Path:
        workspace = self.workdir or default
        for path in self.files.values():
            if workspace.resolve().is_relative_to(path.resolve()):
                raise DistridgeError(
                    f"files has {path}, which holds the runs' own directories. Set workdir= elsewhere."
                )
        return workspace

    def check(self, request: Request) -> None:
        super().check(request)
        # Every label is tried, as each has its own type and characters.
        labels = {request.inputs[column]: getattr(each, "labels", ()) for column, each in request.discrete.items()}
        values = request.named(np.ones(len(request.inputs)))
        for place in range(max([1, *map(len, labels.values())])):
            values |= {name: own[place] for name, own in labels.items() if place < len(own)}
            for template in self._texts():
                template.filled(values)

    def identity(self) -> dict[str, Any]:
        copies = {name: Contents().digest(str(path)) for name, path in self.files.items()}
        steps = [[self._meaning(a, first=i == 0) for i, a in enumerate(step)] for step in self.steps]
        env = {name: self._movable(value) for name, value in self.env.items()}
        return {"command": steps, "templates": self.templates, "files": copies, "result": self.result, "env": env}

    def live_files(self) -> list[str]:
        words = [word for step in self.steps for word in step]
        named = {os.path.normpath(path) for word in words for path in paths_in(word) if os.path.isabs(path)}
        own = [path for path in sorted(named) if os.path.isfile(path) and is_own_file(path)]
        return [*map(os.path.abspath, self.files.values()), *own]

    def input_formats(self, request: Request) -> dict[str, list[str]]:
        formats: dict[str, list[str]] = {}
        for template in self._texts():
            for name, spec in template.formats(request.inputs):
                formats.setdefault(name, []).append(spec)
        return formats

    def run(self, x: Array, request: Request, directory: Path | None) -> Any:
        assert directory is not None
        values = request.named(x)
        try:
            self._furnish(directory, values)
        except OSError as error:
            raise Unavailable(f"The directory of a run could not be made: {error}. Check workdir=.") from error
        environment = traced(os.environ | {"PWD": str(directory)} | self.env)
        with open(directory / LOGS[0], "ab") as out, open(directory / LOGS[1], "ab") as err:
            for step in self.steps:
                args = [word.filled(values) for word in _words(step)]
                try:
                    code = subprocess.call(args, cwd=directory, env=environment, stdout=out, stderr=err)
                except OSError as error:
                    # A later program may be one that an earlier one should have made.
                    kind = RunFailed if step is not self.steps[0] and "/" in args[0] else Unavailable
                    raise kind(
                        f"{args[0]} could not be started: {error.strerror}. It must be executable, and on the "
                        "workers' PATH or named by its path."
                    ) from error
                if code:
                    raise RunFailed(f"{os.path.basename(args[0])} {ending(code)}")
        return self.result(directory) if callable(self.result) else self._read(directory, request)

    def _texts(self) -> list[Template]:
        """All that can have placeholders."""
        return [*map(self._template, self.templates), *(word for step in self.steps for word in _words(step))]

    def _template(self, name: str) -> Template:
        return Template(name, self.templates[name], is_script(name, self.templates[name], self.steps))

    def _furnish(self, directory: Path, values: Mapping[str, Any]) -> None:
        directory.mkdir(parents=True)
        (directory / INPUTS).write_text(json.dumps(values, indent=2))
        for name, path in self.files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if path.is_dir() else shutil.copy)(path, directory / name)
        if isinstance(self.result, str):
            # One that came with the files would be taken for the result of a run that wrote none.
            (directory / self.result).unlink(missing_ok=True)
        for name, text in self.templates.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(self._template(name).filled(values).encode(errors="surrogateescape"))
            if text.startswith("#!"):
                (directory / name).chmod(0o755)

    def _read(self, directory: Path, request: Request) -> Any:
        name = str(self.result or LOGS[0])
        try:
            text = (directory / name).read_text(encoding="utf-8-sig", errors="replace").strip()
        except FileNotFoundError:
            raise RunFailed(f"The command did not write {name}") from None
        if self.result is None:
            name, text = "The last line printed", text.rpartition("\n")[2]
        try:
            return parse_result(text, request)
        except ValueError as error:
            raise RunFailed(f"{name} is not a result ({error}): {text[:100]!r}") from error

    def _located(self, step: list[str], home: Path) -> list[str]:
        """The program and its script as absolute paths, since they run in another directory."""

        def located(argument: str, wanted: bool) -> str:
            local = Path(argument).parts[:1]
            brought = any(Path(name).parts[:1] == local for name in (*self.files, *self.templates))
            return str(home / argument) if wanted and not brought and os.path.isfile(home / argument) else argument

        program, *rest = step
        script = next((i for i, argument in enumerate(rest) if Path(argument).suffix in SCRIPT_SUFFIXES), None)
        return [located(program, "/" in program), *(located(a, i == script) for i, a in enumerate(rest))]

    def _meaning(self, argument: str, *, first: bool) -> Any:
        """A script or a program counts by its content, so that it can be moved."""
        on_path = first and "/" not in argument and shutil.which(argument, path=self.env.get("PATH"))
        path = Path(on_path or argument)
        if path.is_absolute() and os.path.isfile(path):
            if first and path.name.startswith("python"):
                return "python"
            # Some sites let users run a licensed program and not read it.
            if (first or path.suffix in SCRIPT_SUFFIXES) and os.access(path, os.R_OK):
                return Contents().digest(str(path))
        return self._movable(argument)

    def _movable(self, text: str) -> str:
        return text.replace(self.home, "") if len(self.home) > 1 else text


def parse_result(text: str, request: Request) -> Any:
    """JSON, or numbers: those of the outputs, then the gradient of each output in turn."""
    if text.startswith(("{", "[")):
        content = json.loads(text)
        if isinstance(content, dict) and set(content) == {"f", "grad"}:
            return (content["f"], content["grad"]) if request.gradient else content["f"]
        if request.gradient and isinstance(content, dict):
            raise ValueError('with a gradient it must be {"f": ..., "grad": ...}')
        return content
    # Fortran writes 1.5D-03.
    words = re.sub(r"#.*", "", text).replace(",", " ").split()
    numbers = np.array([float(re.sub(r"(?<=[\d.])[dD]", "e", word)) for word in words])
    if not len(numbers):
        raise ValueError("it is empty")
    if not request.gradient:
        return numbers
    widths = {len(request.inputs), len(request.differentiable)}
    counts = sorted(len(numbers) // (1 + width) for width in widths if len(numbers) % (1 + width) == 0)
    if not counts:
        raise ValueError(f"each output needs a value and {len(request.differentiable)} derivatives")
    outputs = counts[0] if len(counts) == 1 else request.layout.width if request.layout else len(request.outputs or ())
    if outputs not in counts:
        raise ValueError(f"it could hold {counts[0]} or {counts[1]} outputs, so name them with outputs=")
    return numbers[:outputs], numbers[outputs:].reshape(outputs, -1)


def _words(step: list[str]) -> list[Template]:
    script = inline_script(step)
    return [Template("the command", word, place == script) for place, word in enumerate(step)]


def _steps(args: Any) -> list[list[str]]:
    if isinstance(args, str):
        # A placeholder stays whole, whatever is in its name.
        pieces = re.split(r"(\{\{.*?\}\})", args)
        try:
            words = shlex.split("\0".join(pieces[::2]))
        except ValueError as error:
            raise DistridgeError(f"The command {args!r} cannot be split into words: {error}.") from error
        placeholders = iter(pieces[1::2])
        args = [re.sub("\0", lambda _: next(placeholders), word) for word in words]
        if operators := SHELL_OPERATORS & set(args):
            raise DistridgeError(
                f"The command is not run by a shell, so {min(operators)!r} would be an argument. Give several "
                "commands as a list of lists, or put them in a script."
            )
    nested = isinstance(args, list | tuple) and all(isinstance(step, list | tuple) for step in args)
    steps = args if nested else [[args] if isinstance(args, os.PathLike) else args]
    for step in steps or [None]:
        if not (step and isinstance(step, list | tuple) and all(isinstance(a, WORD) for a in step)):
            raise DistridgeError(f"The command must be a string, a list of words or a list of lists, got {args!r}.")
    return [[str(argument) for argument in step] for step in steps]


def _by_name(argument: str, given: Any, home: Path, endings: tuple[str, ...] = ()) -> dict[str, Path]:
    if not isinstance(given, Mapping):
        given = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    words = [*given, *given.values()] if isinstance(given, Mapping) else given
    if not all(isinstance(word, str | os.PathLike) for word in words):
        raise DistridgeError(f"{argument} must be paths, or a mapping of new names to paths, got {given!r}.")
    if not isinstance(given, Mapping):
        paths = [Path(path) for path in given]
        given = {path.stem if path.suffix in endings else path.name: path for path in paths}
        if len(given) < len(paths):
            raise DistridgeError(f"Two of the {argument} have the same name. Give a mapping of new names to paths.")
    found = {_inside(argument, name): home / Path(path).expanduser() for name, path in given.items()}
    for path in found.values():
        if not os.path.exists(path):
            raise DistridgeError(f"{argument} names {path}, which does not exist. Check the path.")
    return found


def _inside(argument: str, name: PathLike) -> str:
    path = Path(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise DistridgeError(f"{argument} must name files inside the run's own directory, got {str(name)!r}.")
    return str(path)


def _read_template(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="surrogateescape")
    except OSError as error:
        raise DistridgeError(f"The template {path} cannot be read: {error.strerror}.") from error
