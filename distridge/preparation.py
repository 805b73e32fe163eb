"""From a user's samples to each output's survey: where the methods meet the engine."""

from collections.abc import Sequence
from typing import Any

from distridge.data.samples import Samples
from distridge.data.stored_array import StoredArray
from distridge.engine.lockstep import OutputPasses
from distridge.engine.tree import Passes
from distridge.errors import DistridgeError
from distridge.numerics.outputs import PlacedOutput
from distridge.reductions.rows import Reduce
from distridge.subspace.gradient_check import check_gradients
from distridge.training.survey import MAX_DENSE_INPUTS, Surveyed, SurveyPlan, survey


def chosen_outputs(samples: Samples, output: str | int | Sequence[str | int] | None) -> list[PlacedOutput]:
    """None names them all."""
    if output is None:
        return list(samples.layout.values())
    names = output if isinstance(output, list | tuple) and output else [output]
    return list(dict.fromkeys(samples.layout.find(name) for name in names))  # type: ignore[arg-type]


def survey_plan(samples: Samples, output: str | int, **wanted: Any) -> SurveyPlan:
    """`wanted` holds the fields that the samples do not decide."""
    known = len(samples), samples.inputs, samples.grad_units == "physical", samples.grad is not None
    plan = SurveyPlan(samples.layout.find(output).name, *known, chosen=samples.chosen, **wanted)
    if not (plan.has_dense_matrix or plan.has_gradients):
        raise DistridgeError(
            f"Without gradients the limit is {MAX_DENSE_INPUTS:,} inputs, and x has {len(samples.inputs):,}. "
            "Provide grad, or check that x has one row for each run."
        )
    return plan


def passes_for(samples: Samples, plan: SurveyPlan, scheduler: Any, rank: int, outputs: int = 1) -> Passes:
    """Rows that fit in memory are kept there, if the first pass is sure not to be the last."""
    inputs = len(plan.inputs)
    passes = Passes(
        samples, scheduler, 8 * outputs * inputs * (plan.groups * inputs if plan.has_dense_matrix else 2 * rank)
    )
    if not plan.has_dense_matrix:
        passes.expect_more()
    return passes


def reader_of(passes: Passes, output: PlacedOutput) -> OutputPasses:
    return OutputPasses(passes, range(output.start, output.start + output.size) if output.shape else output.start)


def checked_survey(reader: Reduce, plan: SurveyPlan, check: bool) -> tuple[Surveyed, tuple[str, ...]]:
    """And the notes of the gradients' check."""
    surveyed = survey(reader, plan)
    return surveyed, tuple(check_gradients(surveyed)) if check else ()


def store_notes(samples: Samples) -> tuple[str, ...]:
    stored = [array for array in samples.arrays.values() if isinstance(array, StoredArray)]
    return tuple(note for array in stored for note in array.notes())
