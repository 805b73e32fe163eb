"""The keys of a table in a study file."""

import difflib
from collections.abc import Mapping
from typing import Any

from distridge.errors import DistridgeError


def check_keys(where: str, table: dict[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    """`table`, once each of its keys is in `types` and has a value of the type given there."""
    for key, value in table.items():
        if key not in types:
            close = difflib.get_close_matches(key, types, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(types)}."
            raise DistridgeError(f"{where} has an unknown key {key!r}. {advice}")
        if not isinstance(value, types[key]):
            raise DistridgeError(f"{key} in {where} cannot be the {type(value).__name__} {value!r}.")
    return table
