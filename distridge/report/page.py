"""The call `write_report`."""

import datetime
import os
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from distridge import __version__
from distridge.data.drafts import draft_of, remove_drafts
from distridge.data.location import Location, describe
from distridge.data.samples import Samples
from distridge.data.sources import as_samples
from distridge.errors import DistridgeError, import_extra
from distridge.plot.shadows import check_match
from distridge.preparation import chosen_outputs
from distridge.report.study import contents
from distridge.results.field import FieldModel
from distridge.results.loading import load
from distridge.results.model import RidgeModel
from distridge.results.rendering import render

MAX_OUTPUTS = 50


def write_report(
    source: Any,
    path: Any,
    *,
    model: Any = None,
    output: Any = None,
    calibration: Any = None,
    title: str | None = None,
    overwrite: bool = False,
    scheduler: Any = None,
) -> Path:
    """Write one self-contained web page on a set of runs: the answer in plain words, then its grounds.

    Args:
        source: a path or URL of a store, a `Samples`, a Zarr group or an xarray Dataset. Given the path of a
            campaign with a goal, the page leads with that goal's result and history.
        path: a local file, ending in .html.
        model: the result of `fit` on these runs, or the path of a saved one. By default, `fit` is called.
        output: a name or position, or a list of them. By default, all that the model or the runs have.
        calibration: a result of `calibrate` on these runs, to show as well.
        title: the heading. By default it has the store's name, without its folder.
        overwrite: replace a file that is at `path`.
        scheduler: a Dask Client or scheduler name. By default the current Client, else local threads.

    Returns:
        The page's absolute path. Of several outputs, one that cannot be fitted is named there, with the reason.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> runs = dr.Samples(x, np.exp(x[:, 0]) + x[:, 1], inputs=dr.Uniform(-1, 1))
        >>> model = dr.fit(runs, dim=2, degree=3)
        >>> dr.write_report(runs, "study.html", model=model).name
        'study.html'
    """
    import_extra("matplotlib", "plot")
    target = _vacant(path, overwrite)
    samples = as_samples(source)
    models = _models(model, output, samples)
    study = contents(source, samples, models, calibration, scheduler)
    heading, today = title or _title(source), datetime.date.today()
    page = render(__package__, "page.html", title=heading, samples=samples, version=__version__, date=today, **study)
    _write(_vacant(target, overwrite), page)
    return target


def _models(model: Any, output: Any, samples: Samples) -> dict[str, Any]:
    """The outputs to report on, each with its model if one was given."""
    names = [each.name for each in chosen_outputs(samples, output)]
    given: Mapping[str, RidgeModel] = {}
    if model is not None:
        model = model if isinstance(model, RidgeModel | FieldModel | Mapping) else load(model)
        given = {each.output: each for each in (model.values() if isinstance(model, Mapping) else [model])}
        names = list(given) if output is None else names
        for name in names:
            if name not in given:
                raise DistridgeError(f"The model has the outputs {list(given)}, not {name!r}. Choose among those.")
            check_match(given[name], samples)
    if len(names) > MAX_OUTPUTS:
        raise DistridgeError(f"A page holds at most {MAX_OUTPUTS} outputs, got {len(names):,}. Choose some by name.")
    return {name: given.get(name) for name in names}


def _title(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return f"Report on {PurePath(str(Location.of(source))).name}"
    return "Report on the runs"


def _vacant(path: Any, overwrite: bool) -> Path:
    location = Location.of(path)
    target = Path(location.address)
    if not location.is_local or target.suffix.lower() not in (".html", ".htm") or os.path.isdir(target):
        raise DistridgeError(f"The page must be a local file whose name ends in .html, got {location}.")
    if os.path.exists(target) and not overwrite:
        raise DistridgeError(f"{target} already exists. Choose another path, or ask to overwrite it.")
    return target


def _write(target: Path, page: str) -> None:
    """The page appears whole or not at all."""
    staging = Path(draft_of(target))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            staging.write_text(page, encoding="utf-8", errors="replace")
            staging.replace(target)
        finally:
            staging.unlink(missing_ok=True)
    except OSError as error:
        raise DistridgeError(f"{target} could not be written: {describe(error)}") from error
    remove_drafts(target)
