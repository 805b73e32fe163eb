"""The keys of a table in a study file."""

import difflib
from collections.abc import Mapping
from typing import Any

from distridge.errors import DistridgeError


def check_keys(where: str, table: dict[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    """`table`, once each of its keys is in `types` and has a value of the type given there."""
    import pydantic

    fields: dict[str, Any] = {key: (kind, None) for key, kind in types.items()}
    schema = pydantic.create_model("Table", __config__=pydantic.ConfigDict(strict=True, extra="forbid"), **fields)
    try:
        schema.model_validate(table)
    except pydantic.ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        if key not in types:
            close = difflib.get_close_matches(key, types, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(types)}."
            raise DistridgeError(f"{where} has an unknown key {key!r}. {advice}") from None
        rule = types[key].__name__ if isinstance(types[key], type) else types[key]
        raise DistridgeError(
            f"{key} in {where} cannot be the {type(table[key]).__name__} {table[key]!r}. It must be {rule}."
        ) from None
    return table
