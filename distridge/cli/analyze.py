"""`distridge analyze`."""

import csv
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
@click.option("--group", "groups", multiple=True, metavar="NAME=A,B",
              help="Count these inputs as one in the sensitivities. Can be repeated.")  # fmt: skip
@click.option("--second-order", is_flag=True, help="Also give the share of each pair's interaction.")
@click.option("--method", type=click.Choice(["auto", "sobol", "shapley"]), default="auto",
              help="By default Sobol indices for independent inputs, and Shapley effects for others.")  # fmt: skip
@click.option("--level", type=float, default=0.95, show_default=True, help="Of the intervals.")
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
    groups: tuple[str, ...],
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
    question |= {"groups": _groups(groups), "samples": SAMPLES if samples is None else samples}
    parts = {one.output: Printout(*one.analysis(levels, thresholds, **question)) for one in chosen}
    show(Printout("\n\n".join(map(str, parts.values())), {name: part.facts for name, part in parts.items()}), as_json)


def load_models(path: str) -> Any:
    """The saved models as a mapping by output, even if there is one."""
    import distridge as dr

    loaded = dr.load(path)
    return loaded if isinstance(loaded, dr.RidgeModels) else dr.RidgeModels([loaded])


def _groups(given: tuple[str, ...]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for text in given:
        name, equals, members = text.partition("=")
        if not (name and equals):
            raise click.UsageError(f"--group must be like size=length,width, got {text!r}.")
        # As in a CSV file, double quotes protect a comma in a name.
        groups.setdefault(name.strip(), []).extend(map(str.strip, next(csv.reader([members], skipinitialspace=True))))
    return groups
