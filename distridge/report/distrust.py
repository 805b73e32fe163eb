"""What a reader should doubt in this study. What holds for any study is left to the manual."""

from dataclasses import replace
from typing import Any

from distridge.analysis.surrogate import with_unit
from distridge.plot.failed_runs import Failures
from distridge.report.tables import Amounts
from distridge.results import findings
from distridge.results.field import FieldModel
from distridge.results.summaries import counted, explained

# As a share of the output's deviation.
NOTABLE_ERROR = 0.2
# How much worse than on held-out runs a model may do on the store's before it is said not to fit them.
MISFIT = 2.0
# Notes with these words say how a fit was made. Any other note is a reason for doubt.
OF_METHOD = (
    "teach the model",
    "Exploration ",
    "so this ridge keeps",
    "standardised by their sample mean",
    "its values alone were used",
    "as many as are kept in memory",
)


def of_model(model: Any, failures: Failures | None) -> tuple[list[str], list[str]]:
    """The reasons for doubt, gravest first, and the fit's other notes."""
    notes = model.report.notes if isinstance(model, FieldModel) else findings.cautions(model)
    # The failures say more of the rows that they account for.
    said = (*OF_METHOD, *["rows were left out"] * bool(failures and failures.failed >= model.report.rows_skipped))
    remarks = [note for note in notes if any(words in note for words in said)]
    doubts = [note for note in notes if note not in remarks and note not in model.cautions]
    return [*_of_error(model), *([of_failures(failures)] if failures else []), *doubts], remarks


def _of_error(model: Any) -> list[str]:
    error = findings.relative_error(model)
    if error is None or error < NOTABLE_ERROR:
        return []
    size = (
        f"The model misses new runs by {Amounts(model.unit)(model.report.validation_rmse)}, which is "
        f"{findings.percent(error)} of the standard deviation of {model.output}."
    )
    if model.cautions:
        return [
            f"{size} Do not rely on its predictions, its distribution or its ranking of the inputs. More runs or "
            "gradients may help, unless the output is noisy."
        ]
    return [
        f"{size} It explains {explained(error)} of the variance, and the rest may belong to any input. Single "
        "predictions and the tails are rough, and the true spread is likely wider than the model's."
    ]


def of_failures(found: Failures) -> str:
    text = f"{found.failed:,} of the {found.tried:,} runs that were tried failed."
    if not found.regions:
        return text
    text += " The counts that follow may be of a sample." * (len(found.sample) < found.tried)
    units = dict(zip(found.inputs.names, found.inputs.units, strict=True))

    def titled(limits: Any) -> Any:
        return replace(limits, input=with_unit(limits.input, units[limits.input]))

    regions = (replace(titled(each), narrowed_by=[*map(titled, each.narrowed_by)]) for each in found.regions)
    where = "; and where ".join(map(str, regions))
    return f"{text} Failures cluster where {where}. Do not trust the model there. The gap may bias it elsewhere."


def of_store(model: Any, usable_runs: int, error: float) -> list[str]:
    """For a saved model, whose store may have changed. `error` is the model's on the store's runs."""
    report, found = model.report, []
    if error > MISFIT * max(report.rmse, report.validation_rmse or 0, 1e-6 * report.output_std):
        found.append(
            f"The model misses this store's runs by {Amounts(model.unit)(error)} (root mean square), far more than "
            "when it was fitted. It may be of other runs. Fit it again."
        )
    if usable_runs != report.rows_used:
        found.append(
            f"The model was fitted to {counted(report.rows_used, 'run')}, and the store has {usable_runs:,} usable "
            "ones. The errors and weights are those of the fit; the shadow plots show the store."
        )
    return found
