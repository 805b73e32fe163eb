"""The four goals, by the keywords that name them in `propose` and in a study file."""

import importlib
import inspect
from collections.abc import Mapping
from typing import Any

from distridge.adaptive.proposer import Proposer
from distridge.errors import DistridgeError, check_choice

# Each kind's proposer, which loads on first use, and the keywords that give it away.
KINDS = {
    "optimize": ("optimization:Optimization", ("minimize", "maximize", "constraints")),
    "reliability": ("reliability:Reliability", ("event",)),
    "explore": ("exploration:Exploration", ("tolerance",)),
    "calibrate": ("calibration:Calibration", ("observed",)),
}


def proposer_for(keywords: Mapping[str, Any], where: str) -> Proposer:
    """`keywords` may name their `kind`. `where` says who gave them."""
    given = {name: value for name, value in keywords.items() if value is not None}
    kinds = [kind for kind, (_, telling) in KINDS.items() if given.keys() & set(telling)]
    if "kind" in given:
        kinds = [check_choice(f"kind in {where}", given.pop("kind"), KINDS)]
    if len(kinds) != 1:
        raise DistridgeError(
            f"{where} must name one goal, got {', '.join(given) or 'none'}. Give minimize or maximize, or event, or "
            "tolerance, or observed with noise."
        )
    module, name = KINDS[kinds[0]][0].split(":")
    maker = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    signature = inspect.signature(maker)
    try:
        signature.bind(**given)
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        raise DistridgeError(f"{where} does not fit the goal {kinds[0]!r}: {error}. It takes {takes}.") from None
    return maker(**given)
