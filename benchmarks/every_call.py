"""Every public call and verb, through each interface, as a multiple of a floor. Lower is better.

    python -m benchmarks.every_call --only fit predict plot.shadow

None of the sizes is one that the other benchmarks use. A measure's first call also makes what it needs, so it is run
once before it is timed, unless it is `slow`: those need nothing that takes long beside them.
"""

import contextlib
import dataclasses
import functools
import inspect
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import distridge as dr
from benchmarks.harness import Figure, duration, main
from benchmarks.studies import Study, draw, seconds, verb
from distridge.cli import VERBS

# Rows, inputs, dim, degree, and a curve's points.
SIZES = {
    "small": (900, 14, 2, 5),
    "tall": (700_000, 24, 3, 3),
    "wide": (1200, 12_000, 3, 2),
    "few": (70, 7, 1, 3),
    "broad": (260, 45, 1, 3),
    "many": (45_000, 9, 2, 3),
    "curves": (300, 8, 1, 3, 90),
    "fields": (1500, 8, 1, 3, 6000),
}
TOY_SIZES = {"small": (150, 5, 2, 3), "few": (24, 3, 1, 2), "curves": (60, 3, 1, 2, 12)}
SCALAR, TALL, CURVES, GOAL = "small tall wide", "small tall", "curves fields", "few broad"
FIT, READ, PROCESS, COMMAND = "its plain fit", "a read", "one scikit-learn process", "imports + a read"
GOALS = {
    "optimize": {"minimize": "f"},
    "reliability": {"event": "f > 2.5"},
    "explore": {"tolerance": 0.02, "profile": "polynomial"},
    "calibrate": {"observed": 0.4, "noise": 0.05},
}


class Case(NamedTuple):
    way: str
    sizes: str
    floor: str
    work: Callable[[Study], object]
    slow: bool


CASES: dict[str, list[Case]] = defaultdict(list)


def case(call: str, way: str, sizes: str, floor: str, work: Callable[[Study], object], slow: bool = False) -> None:
    """A `way` that ends in "Client" runs on two worker processes."""
    CASES[call].append(Case(way, sizes, floor, work, slow))


def from_any_source(call: str, label: str, sizes: str, work: Callable, floor: str = "", slow: bool = False) -> None:
    case(call, f"{label}arrays", sizes, floor or "XᵀX and GᵀG", lambda s: work(s, s.samples), slow)
    for way in ("store", "Client"):
        case(call, label + way, sizes, floor or READ, lambda s: work(s, s.store), slow)


def reading_and_writing() -> None:
    case("to_zarr", "arrays", SCALAR, "`np.save`", lambda s: s.samples.to_zarr(s.place(), overwrite=True))
    case("open_zarr", "store", SCALAR, READ, lambda s: dr.open_zarr(s.store))
    case("info", "command", "small wide", "imports", lambda s: verb("info", s.store))
    case("read_table", "text", "small many", "Arrow's reader", lambda s: dr.read_table(s.table, "x*", "f"))
    columns = "--inputs=x*", "--outputs=f", "--overwrite", "-o"
    floor = "imports + Arrow's reader"
    case("import", "command", TALL, floor, lambda s: verb("import", s.table, *columns, s.place()))
    case("save", "model", f"{SCALAR} {CURVES}", FIT, lambda s: s.model.save(s.place("-model"), overwrite=True))
    case("load", "model", f"{SCALAR} {CURVES}", FIT, lambda s: dr.load(s.saved))
    case("--help", "command", "small", "imports", lambda _: verb("--help"))


def _with(study: Study, **changes: object) -> dr.Samples:
    return dr.Samples(**study.samples.arrays | changes, inputs=study.samples.inputs)


KINDS_OF_DATA = {
    "float32": lambda s: {name: array.astype("float32") for name, array in s.samples.arrays.items()},
    "weights": lambda s: {"weight": 1.0 + np.arange(s.rows) % 3},
    "three outputs": lambda s: {"f": np.stack([s.samples.f] * 3, axis=1), "grad": None},
    "no gradients": lambda s: {"grad": None},
    "a tenth failed": lambda s: {"f": np.where(np.arange(s.rows) % 10, s.samples.f, np.nan)},
}


def fitting() -> None:
    from_any_source("active_subspace", "", SCALAR, lambda _, source: dr.active_subspace(source))
    from_any_source("fit", "plain, ", f"{SCALAR} {CURVES}", lambda s, source: dr.fit(source, **s.settings))
    from_any_source("fit", "default, ", "few", lambda _, source: dr.fit(source), PROCESS, slow=True)
    case("fit", "quick search, store", "many", PROCESS, lambda s: dr.fit(s.store, search="quick"), slow=True)
    case("fit", "polynomial, store", TALL, FIT, lambda s: dr.fit(s.store, profile="polynomial"), slow=True)
    case("fit", "gp, arrays", "few", PROCESS, lambda s: dr.fit(s.samples, profile="gp"), slow=True)
    case("fit", "plain, command", SCALAR, COMMAND, lambda s: verb("fit", s.store, *s.options))
    case("fit", "too large a dim, store", "tall", READ, lambda s: dr.fit(s.store, **s.settings | {"dim": 5}), slow=True)
    for kind, changes in KINDS_OF_DATA.items():
        case("fit", f"plain, {kind}", "many", FIT, lambda s, of=changes: dr.fit(_with(s, **of(s)), **s.settings))

    def regress(s: Study) -> object:
        return dr.RidgeRegressor(**s.settings).fit(s.samples.x, s.samples.f).predict(s.samples.x)

    case("RidgeRegressor", "arrays", TALL, FIT, regress)


QUESTIONS = {
    "mean": (),
    "std": (),
    "quantile": (0.95,),
    "exceedance": (0.5,),
    "mean_interval": (),
    "std_interval": (),
    "quantile_interval": (0.95,),
    "exceedance_interval": (0.5,),
    "sensitivities": (),
    "validation": (),
    "to_dict": (),
    "to_xarray": (),
}


def _ask(name: str, *arguments: object) -> Callable[[Study], object]:
    """Of a copy, so that no answer is remembered from the last time."""
    return lambda study: getattr(dataclasses.replace(study.model), name)(*arguments)


def using_a_model() -> None:
    for name in ("predict", "predict_std", "predict_interval", "gradient", "transform"):
        case(name, "arrays", f"{SCALAR} curves", "`x @ U`", lambda s, n=name: getattr(s.model, n)(s.samples.x))
    for name, arguments in QUESTIONS.items():
        case(name, "model", "small wide curves", FIT, _ask(name, *arguments))
    for name in ("minimize", "maximize"):
        case(name, "model", "small wide", FIT, _ask(name))
    case("domain", "model", "small wide", FIT, _ask("domain"))
    case("distribution", "model", "curves", FIT, _ask("distribution"))
    case("inverse_transform", "model", "small wide", FIT, lambda s: s.model.inverse_transform(np.zeros(s.dim), 100))
    case("activity_scores", "subspace", "small wide", FIT, lambda s: s.subspace.activity_scores())
    case("calibrate", "model", "small broad curves", FIT, lambda s: dr.calibrate(s.model, **s.measurement), slow=True)

    floor, out = f"imports + {FIT}", ("--overwrite", "-o")
    case("analyze", "command", "small wide", floor, lambda s: verb("analyze", s.saved))
    case("optimize", "command", "small wide", floor, lambda s: verb("optimize", s.saved, "--minimize=f"))
    case("calibrate", "command", "small", floor, lambda s: verb("calibrate", s.saved, "--observed=1", "--noise=0.2"))

    def predict_verb(s: Study) -> None:
        verb("predict", s.saved, s.store, *out, s.place(".zarr"))

    case("predict", "command, store", SCALAR, COMMAND, predict_verb)
    floor = "imports + Arrow's reader"
    case("predict", "command, text", TALL, floor, lambda s: verb("predict", s.saved, s.table, *out, s.place(".csv")))


def theory() -> None:
    def along(call: Callable, *more: object) -> Callable[[Study], object]:
        return lambda s: call(s.simulator, s.declared, np.eye(s.inputs, 1), *more, vectorized=True)

    case("conditional_average", "function", GOAL, FIT, along(dr.conditional_average, np.zeros((5, 1))))
    case("ridge_error", "function", GOAL, FIT, along(dr.ridge_error))
    case("poincare_bound", "subspace", "small wide", FIT, lambda s: dr.poincare_bound(s.subspace))
    case("stationarity_bound", "subspace", "small wide", FIT, lambda s: dr.stationarity_bound(s.gaussian, 100.0))


PLOTS = {
    "eigenvalues subspace_error components": ("small wide", lambda s: [s.subspace]),
    "candidates": ("few", lambda s: [s.searched]),
    "convergence held_out distribution sensitivities": ("small wide", lambda s: [s.model]),
    "basis terms spread error_along sensitivities_along": ("curves", lambda s: [s.model]),
    "prediction": (CURVES, lambda s: [s.model, s.samples.x[0]]),
    "shadow shadow2d": (TALL, lambda s: [s.model, s.store]),
    "failures": (TALL, lambda s: [_with(s, **KINDS_OF_DATA["a tenth failed"](s))]),
    "posterior posterior_fit": ("small", lambda s: [s.posterior]),
    "progress": ("few", lambda s: [s.pursued]),
}


def pictures() -> None:
    def plot(name: str, arguments: Callable, study: Study) -> None:
        draw(getattr(dr.plot, name)(*arguments(study)))

    for names, (sizes, arguments) in PLOTS.items():
        for name in names.split():
            case(f"plot.{name}", "drawn", sizes, "one line's plot", partial(plot, name, arguments))
    from_any_source("plot.project", "", TALL, lambda s, source: dr.plot.project(s.model, source))

    def report(s: Study) -> object:
        return dr.write_report(s.store, s.place(".html"), model=s.model, overwrite=True)

    def report_verb(s: Study) -> None:
        verb("report", s.store, "--model", s.saved, "--overwrite", "-o", s.place(".html"))

    case("write_report", "store", f"{SCALAR} curves", f"one line's plot + {READ}", report, slow=True)
    case("report", "command", "small", f"one line's plot + {COMMAND}", report_verb, slow=True)


def campaigns() -> None:
    def evaluate(s: Study) -> object:
        return dr.evaluate(s.planned(), s.simulator, vectorized=True)

    def run_verb(s: Study) -> None:
        verb("run", s.study_file, s.planned())

    floor, command = "`np.save`", "imports + `np.save`"
    case("sample", "store", TALL, floor, Study.planned)
    case("sample", "command", TALL, command, lambda s: verb("sample", s.study_file, s.place(), "--overwrite"))
    case("extend", "with `sample`", TALL, floor, lambda s: dr.extend(s.planned(), s.rows // 10))
    for way in ("threads", "Client"):
        case("evaluate", f"with `sample`, {way}", TALL, floor, evaluate, slow=True)
    case("run", "with `sample`, command", TALL, command, run_verb, slow=True)
    case("status", "store", TALL, READ, lambda s: dr.status(s.campaign))
    case("status", "command", TALL, "imports", lambda s: verb("status", s.campaign))
    program = dr.Command(["echo", "{{x1}}"])
    case("Command", "`evaluate`", "few", "imports", lambda s: dr.evaluate(s.planned(), program), slow=True)

    def start(opening: Callable) -> None:
        with opening():
            pass

    case("local_cluster", "two workers", "small", "imports", lambda _: start(partial(dr.local_cluster, 2)), slow=True)
    description = {"workers": 2}
    case("connect", "two workers", "small", "imports", lambda _: start(partial(dr.connect, description)), slow=True)


def goals() -> None:
    def pursue(name: str, s: Study) -> object:
        options = {"inputs": s.declared, "budget": min(s.rows // 2, 60), "vectorized": True}
        return getattr(dr, name)(s.fresh(), s.simulator, **GOALS[name], **options)

    def record(s: Study) -> object:
        x = dr.open_zarr(path := s.planned()).x[:]
        return dr.record(path, x, s.simulator(x))

    def record_verb(s: Study) -> None:
        dr.sample(path := s.fresh(), s.declared, 2)
        verb("record", path, s.table, "--reason=design")

    for name, goal in GOALS.items():
        goal = {key: value for key, value in goal.items() if key != "profile"}
        case(name, "a campaign, threads", GOAL, PROCESS, partial(pursue, name), slow=True)
        case(name, "a campaign, Client", "few", PROCESS, partial(pursue, name), slow=True)
        case("propose", f"to {name}, store", GOAL, PROCESS, lambda s, g=goal: dr.propose(s.campaign, 4, **g), slow=True)
        case("conclude", f"to {name}, store", "few", PROCESS, lambda s, g=goal: dr.conclude(s.campaign, **g), slow=True)
    case("propose", "to optimize, arrays", GOAL, PROCESS, lambda s: dr.propose(s.samples, 4, minimize="f"), slow=True)
    for name in ("propose", "conclude"):
        work = partial(lambda name, s: verb(name, s.campaign, "--minimize=f"), name)
        case(name, "to optimize, command", "few", f"imports + {PROCESS}", work, slow=True)
    case("record", "with `sample`, arrays", "small many", "`np.save`", record, slow=True)
    case("record", "command", "small", "imports + Arrow's reader", record_verb, slow=True)


def unmeasured(scratch: Path, quick: bool):
    names = [name for name in dr.__all__ if inspect.isfunction(getattr(dr, name))]
    missing = sorted({*names, *VERBS, *(f"plot.{name}" for name in dr.plot.__all__)} - set(CASES))
    yield Figure("Public functions and verbs with no measure", ", ".join(missing), len(missing), at_most=0)


def measure_of(call: str, study_of: Callable[[str, bool], Study]) -> Callable:
    def measure(scratch: Path, quick: bool):
        for way, sizes, floor, work, slow in CASES[call]:
            names = [name for name in sizes.split() if not quick or name in TOY_SIZES] or ["small"]
            studies = [study_of(name, quick) for name in names]
            floors = [study.floor(floor) for study in studies]
            with dr.local_cluster(2) if way.endswith("Client") else contextlib.nullcontext():
                for study, least in zip(studies, floors, strict=True):
                    if not (slow or quick):
                        work(study)
                    taken = seconds(partial(work, study), 1 if quick else 3)
                    detail = f"{duration(taken)} / {duration(least)}"
                    yield Figure(f"`{call}`, {way}, {study} / {floor}", detail, taken / least)

    measure.__name__ = call.lstrip("-")
    return measure


if __name__ == "__main__":
    for add in (reading_and_writing, fitting, using_a_model, theory, pictures, campaigns, goals):
        add()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory(prefix="distridge-benchmark-") as folder:
        study_of = functools.cache(
            lambda name, quick: Study(name, Path(folder), *(TOY_SIZES if quick else SIZES)[name])
        )
        main(unmeasured, *(measure_of(call, study_of) for call in CASES))
