"""What the page says and shows of one output."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distridge import plot
from distridge.analysis.moments import output_distribution
from distridge.analysis.sensitivity_result import Sensitivities
from distridge.analysis.surrogate import NO_SAMPLE
from distridge.analysis.tails import Weighted
from distridge.data.samples import Samples
from distridge.errors import DistridgeError, TooFewRowsError
from distridge.numerics.arrays import Array
from distridge.plot.failed_runs import Failures, locate
from distridge.reductions.field import any_value
from distridge.reductions.rows import Rows
from distridge.reductions.standard import usable
from distridge.report import distrust, figures, influence, spread
from distridge.report.figures import Figure
from distridge.report.tables import Table
from distridge.results import field_views, findings
from distridge.results.field import ConstantModel, FieldModel
from distridge.results.model import RidgeModel
from distridge.subspaces import active_subspace
from distridge.training.survey import MORE_DRAWS

# A field's model is held against the store's first runs, as many as have this many values.
COMPARED_VALUES, COMPARED_ROWS = 2**22, 1000


@dataclass(frozen=True)
class Section:
    """`values` says what the output comes to. `details` and `remarks` are for those who check the fit."""

    model: Any
    sensitivities: Sensitivities
    values: str
    quantiles: Table
    directions: str
    accuracy: str
    doubts: list[str]
    remarks: list[str]
    distribution: list[Figure]
    figures: list[Figure]
    details: list[Figure]

    @property
    def answer(self) -> str:
        if self.model.cautions:
            return f"{self.values} No model predicts it well, so it is unclear which inputs matter."
        error = findings.relative_error(self.model)
        size = "unknown" if error is None else f"{findings.percent(error)} of the standard deviation"
        return f"{self.values} {influence.leaders(self.sensitivities)} The model's error is {size}."

    @cached_property
    def ranking(self) -> Table:
        return influence.table(self.sensitivities, self.model)


def section(source: Any, samples: Samples, model: Any, scheduler: Any) -> Section:
    if isinstance(model, ConstantModel):
        raise DistridgeError(model.report.notes[0])
    if model.gaps and not model.extent.is_sample:
        raise DistridgeError(f"The runs do not stand for the inputs' distribution: {NO_SAMPLE}. {MORE_DRAWS}")
    over = "runs" if model.gaps else "inputs"
    failures = locate(source, model.output, scheduler) if model.report.rows_used < len(samples) else None
    failures = failures if failures and failures.failed else None
    return (_of_field if isinstance(model, FieldModel) else _of_scalar)(samples, model, over, failures, scheduler)


def _of_scalar(samples: Samples, model: RidgeModel, over: str, failures: Failures | None, scheduler: Any) -> Section:
    model = model.with_unit(model.unit or samples.layout[model.output].unit)
    shadow, found = plot.project(model, samples, scheduler=scheduler), output_distribution(model, over=over)
    kept = ~shadow.chosen
    runs, (doubts, remarks) = shadow.points.sample[kept], distrust.of_model(model, failures)
    error = np.average((runs.f - shadow.predicted[kept]) ** 2, weights=runs.weights) ** 0.5 if len(runs) else 0.0
    doubts[:0] = distrust.of_store(model.ridge, shadow.points.count, error)
    details = list(figures.of_fit(model, shadow))
    try:
        details += figures.of_subspace(active_subspace(samples, output=model.output, scheduler=scheduler))
    except DistridgeError as reason:
        # A model of the values alone stands even where the gradients are refused.
        of_gradients = samples.grad is not None and not isinstance(reason, TooFewRowsError)
        (doubts if of_gradients else remarks).append(f"The active subspace is not shown. {reason}")
    return Section(
        model,
        model.sensitivities(over=over),
        *spread.of_scalar(found, Weighted(runs.f, runs.weights)),
        findings.directions(model),
        findings.accuracy(model),
        doubts,
        remarks,
        [figures.of_distribution(found)],
        [*figures.of_model(model, shadow), *figures.of_failures(failures)],
        details,
    )


def _of_field(samples: Samples, model: Any, over: str, failures: Failures | None, scheduler: Any) -> Section:
    if not model.layout.description.agrees_with((stored := samples.layout[model.output]).description):
        raise DistridgeError(f"The model is of {model.layout}, at other points than the runs' {stored}. Fit it again.")
    sensitivities, (x, values) = model.sensitivities(over=over), _first_runs(samples, model)
    doubts, remarks = distrust.of_model(model, failures)
    if len(squares := (misses := model.predict(x) - values)[np.isfinite(misses)] ** 2):
        doubts[:0] = distrust.of_store(model, model.report.rows_used, float(np.sqrt(squares.mean())))
    return Section(
        model,
        sensitivities,
        *spread.of_field(model, model.distribution(over=over), over, values),
        field_views.directions(model),
        field_views.accuracy(model),
        doubts,
        remarks,
        list(figures.of_field_distribution(model, over)),
        [*figures.of_field(model, sensitivities), *figures.of_failures(failures)],
        list(figures.of_field_fit(model, (x[0], values[0]) if len(x) else None)),
    )


def _first_runs(samples: Samples, model: FieldModel) -> tuple[Array, Array]:
    """The inputs and the values of those that are usable, and that no goal chose."""
    first = slice(int(np.clip(COMPARED_VALUES // model.centre.size, 1, COMPARED_ROWS)))
    x, values = np.asarray(samples.x[first], float), samples.values(model.output, first)
    weight = None if samples.weight is None else np.asarray(samples.weight[first], float)
    numbers = usable(any_value(Rows(x, values, None, weight, np.arange(len(x)))), model.inputs, False).numbers
    numbers = np.setdiff1d(numbers, np.union1d(np.array(model.report.rows_set_aside, int), samples.chosen))
    return x[numbers], values[numbers]
