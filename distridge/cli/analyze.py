"""`distridge analyze`."""

from dataclasses import dataclass
from typing import Any

import click

from distridge.cli.options import json_option, show

QUANTILES = (0.01, 0.05, 0.5, 0.95, 0.99)


@dataclass
class Printout:
    """Text, and the same facts for JSON."""

    text: str
    facts: dict[str, Any]

    def __str__(self) -> str:
        return self.text

    def to_dict(self) -> dict[str, Any]:
        return self.facts


@click.command("analyze")
@click.argument("model")
@click.option("--output", "outputs", multiple=True, help="Analyse this output only. Can be repeated.")
@click.option("--quantile", "levels", type=float, multiple=True, default=QUANTILES, metavar="P",
              help="A probability such as 0.95. Can be repeated.")  # fmt: skip
@click.option("--exceed", "thresholds", type=float, multiple=True, metavar="VALUE",
              help="Give the probability that the output is above this. Can be repeated.")  # fmt: skip
@click.option("--samples", type=int, help="Quasi-random points for the distribution.")
@click.option("--over", type=click.Choice(["inputs", "runs"]), default="inputs",
              help="The inputs' distributions, or the fitted runs.")  # fmt: skip
@click.option("--extrapolate", is_flag=True, help="Answer even where the runs do not cover the distributions.")
@click.option("--seed", type=int, default=0)
@json_option
def command(
    model: str,
    outputs: tuple[str, ...],
    levels: tuple[float, ...],
    thresholds: tuple[float, ...],
    samples: int | None,
    as_json: bool,
    **question: Any,
) -> None:
    """The distribution of each output of MODEL, and the inputs that drive it."""
    from distridge.analysis.moments import SAMPLES
    from distridge.errors import check_choice, check_number

    models = load_models(model)
    thresholds = tuple(check_number("--exceed", threshold) for threshold in thresholds)
    chosen = [models[check_choice("--output", output, models)] for output in outputs or models]
    parts = {
        one.output: _analysis(one, levels, thresholds, SAMPLES if samples is None else samples, question)
        for one in chosen
    }
    show(Printout("\n\n".join(map(str, parts.values())), {name: part.facts for name, part in parts.items()}), as_json)


def load_models(path: str) -> Any:
    """The saved models as a mapping by output, even if there is one."""
    import distridge as dr

    loaded = dr.load(path)
    return loaded if isinstance(loaded, dr.RidgeModels) else dr.RidgeModels([loaded])


def _analysis(
    model: Any, levels: tuple[float, ...], thresholds: tuple[float, ...], samples: int, question: dict[str, Any]
) -> Printout:
    from distridge.analysis.moments import BeyondTheRunsError, output_distribution

    def answer(ask: Any, argument: float) -> float | None:
        try:
            return float(ask(argument))
        except BeyondTheRunsError:
            return None

    def shown(value: float | None) -> str:
        return "beyond the runs" if value is None else f"{value:.5g}"

    spread = output_distribution(model, samples, **question)
    quantiles = {level: answer(spread.quantile, level) for level in levels}
    chances = {threshold: answer(spread.exceedance, threshold) for threshold in thresholds}
    count, error, from_runs = len(spread.bulk.values), model.report.validation_rmse, spread.sampler is None
    rows = {"Mean": shown(spread.mean()), "Deviation": shown(spread.std())}
    rows |= {f"{100 * level:g}% quantile": shown(value) for level, value in quantiles.items()}
    rows |= {f"P(> {threshold:.12g})": shown(chance) for threshold, chance in chances.items()}
    rows["Model's error"] = "not validated" if error is None else f"{error:.3g} RMS held out, which the above leave out"
    source = f"at {count:,} runs" if from_runs else "under the inputs' distributions"
    lines = [f"Distribution of {model.output}, {source}", *(f"  {label:<15} {text}" for label, text in rows.items())]
    sensitivities = model.sensitivities(**question | ({"over": "runs"} if from_runs else {}))
    facts = {
        "mean": spread.mean(),
        "std": spread.std(),
        "quantiles": quantiles,
        "exceedance": chances,
        "samples": count,
        "from_runs": from_runs,
        "validation_rmse": error,
        "notes": model.cautions,
        "sensitivities": sensitivities.to_dict(),
    }
    return Printout("\n".join([*lines, str(sensitivities)]), facts)
