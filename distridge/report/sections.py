"""What the page says and shows of one output."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distridge import plot
from distridge.data.samples import Samples
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.plot.failed_runs import locate
from distridge.reductions.field import any_value
from distridge.reductions.rows import Rows
from distridge.reductions.standard import usable
from distridge.report import figures
from distridge.results import field_views, findings
from distridge.results.field import ConstantModel, FieldModel
from distridge.results.model import RidgeModel
from distridge.subspaces import active_subspace

# A field's model is held against the store's first runs, as many as have this many values.
COMPARED_VALUES, COMPARED_ROWS = 2**22, 1000


@dataclass(frozen=True)
class Section:
    model: Any
    directions: str
    accuracy: str
    sensitivities: Any
    notes: list[str]
    figures: list[figures.Figure]

    @property
    def inputs(self) -> str:
        return findings.inputs(self.sensitivities)

    @property
    def main_inputs(self) -> list[str]:
        return [self.sensitivities.names[column] for column in findings.main_inputs(self.sensitivities)]

    @property
    def cautions(self) -> list[str]:
        return list(dict.fromkeys([*self.notes, *self.sensitivities.notes]))


def section(source: Any, samples: Samples, model: Any, scheduler: Any) -> Section:
    if isinstance(model, ConstantModel):
        raise DistridgeError(model.report.notes[0])
    return (_of_field if isinstance(model, FieldModel) else _of_scalar)(source, samples, model, scheduler)


def _of_scalar(source: Any, samples: Samples, model: RidgeModel, scheduler: Any) -> Section:
    shadow = plot.project(model, samples, scheduler=scheduler)
    sensitivities = model.sensitivities(over="runs" if model.gaps else "inputs")
    runs = shadow.points.sample
    error = float(np.sqrt(np.average((runs.f - shadow.predicted) ** 2, weights=runs.weights)))
    cautions = [*findings.store_cautions(model.ridge, shadow.points.count, error), *findings.cautions(model)]
    drawn = list(figures.of_model(model, shadow, sensitivities))
    if shadow.points.count < len(samples):
        _add_failures(source, model.output, scheduler, cautions, drawn)
    try:
        subspace = active_subspace(samples, output=model.output, scheduler=scheduler)
    except DistridgeError as reason:
        # A model of the values alone stands even where the gradients are refused.
        cautions.append(f"The active subspace is not shown. {reason}")
    else:
        cautions += findings.subspace_cautions(subspace)
        drawn += figures.of_subspace(subspace)
    cautions.append(findings.reach(model))
    return Section(model, findings.directions(model), findings.accuracy(model), sensitivities, cautions, drawn)


def _of_field(source: Any, samples: Samples, model: Any, scheduler: Any) -> Section:
    if not model.layout.description.agrees_with((stored := samples.layout[model.output]).description):
        raise DistridgeError(f"The model is of {model.layout}, at other points than the runs' {stored}. Fit it again.")
    over, cautions = "runs" if model.gaps else "inputs", list(model.report.notes)
    sensitivities, (x, values) = model.sensitivities(over=over), _first_runs(samples, model)
    if len(squares := (misses := model.predict(x) - values)[np.isfinite(misses)] ** 2):
        cautions[:0] = findings.store_cautions(model, model.report.rows_used, float(np.sqrt(squares.mean())))
    drawn = list(figures.of_field(model, sensitivities, over, (x[0], values[0]) if len(x) else None))
    if model.report.rows_used < len(samples):
        _add_failures(source, model.output, scheduler, cautions, drawn)
    cautions.append("Predictions beyond the runs are untested.")
    return Section(model, field_views.directions(model), field_views.accuracy(model), sensitivities, cautions, drawn)


def _first_runs(samples: Samples, model: FieldModel) -> tuple[Array, Array]:
    """The inputs and the values of those that are usable."""
    first = slice(int(np.clip(COMPARED_VALUES // model.centre.size, 1, COMPARED_ROWS)))
    x, values = np.asarray(samples.x[first], float), samples.values(model.output, first)
    weight = None if samples.weight is None else np.asarray(samples.weight[first], float)
    numbers = usable(any_value(Rows(x, values, None, weight, np.arange(len(x)))), model.inputs, False).numbers
    numbers = np.setdiff1d(numbers, np.array(model.report.rows_set_aside, int))
    return x[numbers], values[numbers]


def _add_failures(source: Any, output: str, scheduler: Any, cautions: list[str], drawn: list[figures.Figure]) -> None:
    if (found := locate(source, output, scheduler)).failed:
        cautions[:0] = findings.failure_cautions(found)
        drawn.append(figures.of_failures(found))
