"""Which columns of which files make up a set of runs, and those runs as a stream."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from distridge.data.samples import Samples
from distridge.data.streams import Block
from distridge.errors import DistridgeError
from distridge.numerics.space import InputSpace, check_names
from distridge.tables.columns import Chooser, Column, Names, as_list, is_pattern, pair_gradients
from distridge.tables.files import open_table
from distridge.tables.layout import TextOptions
from distridge.tables.pairing import share_labels, side_by_side
from distridge.tables.table import listing


class TableRuns:
    """The runs in one to three files. The arguments are those of `read_table`, and are checked before any row."""

    def __init__(
        self,
        path: Any,
        inputs: Any,
        outputs: Any,
        gradients: Any,
        grad_units: str,
        weight: str | int | None,
        distributions: Any,
        options: TextOptions,
    ) -> None:
        paths = list(path) if isinstance(path, list | tuple) else [path]
        if not 1 <= len(paths) <= 3:
            raise DistridgeError(f"Give one table, or those of the inputs, outputs and gradients. Got {len(paths)}.")
        self.tables = [open_table(one, options) for one in paths]
        self._choosers = [Chooser(table) for table in self.tables]
        # For each file, the role of each column that is chosen.
        self._roles: list[dict[int, str]] = [{} for _ in paths]
        self._labelled = any(share_labels(self.tables[0], other) for other in self.tables[1:])
        output_file, gradient_file = min(1, len(paths) - 1), len(paths) - 1

        # The most particular choices go first, so that a pattern such as "*" means the rest.
        weights = [] if weight is None else self._claim(0, "weight", [weight])
        if len(weights) > 1:
            raise DistridgeError(f"weight must be one column, but {weight!r} fits {len(weights)}.")
        found = self._claim(output_file, "outputs", outputs)
        self.outputs = _named("outputs", found, "f", alone="f")
        slopes = {
            output: (self._claim(gradient_file, f"gradients of {output}", choices), choices)
            for output, choices in self._by_output(gradients).items()
        }
        if len(paths) == 3 and not slopes:
            raise DistridgeError(f"Nothing is read from {paths[2]}. Choose its columns with gradients= (--gradients).")
        given = inputs if isinstance(inputs, Mapping) else dict.fromkeys(self._listed(inputs))
        columns, declared = self._inputs(given)
        names = _named("inputs", columns, "x")
        self.inputs = InputSpace.of(dict(zip(names, _declare(names, declared, distributions), strict=True)))
        self.grad_units = grad_units

        self._arrays = {"x": (0, [c.place for c in columns]), "f": (output_file, [c.place for c in found])}
        if slopes:
            paired = []
            for output in filter(slopes.__contains__, self.outputs):
                candidates, choices = slopes[output]
                listed = not any(map(is_pattern, as_list(choices)))
                paired += pair_gradients(output, self.tables[0].names, self._arrays["x"][1], candidates, listed)
            self._arrays["grad"] = (gradient_file, paired)
        if weights:
            self._arrays["weight"] = (0, [weights[0].place])
        self._with_gradients = [output in slopes for output in self.outputs]
        self.samples({"x": np.empty((0, len(names))), "f": np.empty((0, len(self.outputs)))})

    def samples(self, arrays: Mapping[str, Any]) -> Samples:
        return Samples(**arrays, inputs=self.inputs, outputs=self.outputs, grad_units=self.grad_units)

    def blocks(self) -> Iterator[Block]:
        """The arrays of a store, a block at a time."""
        columns: list[list[int]] = [[] for _ in self.tables]
        spans = {}
        for name, (file, places) in self._arrays.items():
            spans[name] = file, slice(len(columns[file]), len(columns[file]) + len(places))
            columns[file] += places
        rows = 0
        for parts in side_by_side(self.tables, columns):
            block = self._shaped({name: parts[file][:, span] for name, (file, span) in spans.items()})
            if "weight" in block and (negative := np.flatnonzero(block["weight"] < 0)).size:
                raise DistridgeError(
                    f"Run {rows + negative[0] + 1} of {self.tables[0].path} has the weight "
                    f"{block['weight'][negative[0]]:g}. Weights cannot be negative: check the column."
                )
            rows += len(parts[0])
            yield block
        if not rows:
            raise DistridgeError(f"{self.tables[0].path} has no rows. Check the file.")

    def _shaped(self, block: Block) -> Block:
        if "weight" in block:
            block["weight"] = block["weight"][:, 0]
        if len(self.outputs) == 1:
            block["f"] = block["f"][:, 0]
        elif "grad" in block:
            given = block["grad"].reshape(len(block["x"]), -1, len(self.inputs))
            block["grad"] = given
            if not all(self._with_gradients):
                block["grad"] = np.full((len(given), len(self.outputs), len(self.inputs)), np.nan)
                block["grad"][:, self._with_gradients] = given
        return block

    def _claim(self, file: int, role: str, choices: Any) -> list[Column]:
        roles, table = self._roles[file], self.tables[file]
        labels = {0: "labels"} if self._labelled and share_labels(self.tables[0], table) else {}
        columns = self._choosers[file].choose(role, choices, ChainMap(roles, labels))
        for place, _ in columns:
            if place in roles:
                raise DistridgeError(
                    f"In {table.path}, {table.label(place)} is chosen for {roles[place]}, and again for {role}. "
                    "Choose each column once."
                )
            roles[place] = role
        return columns

    def _listed(self, inputs: Any) -> list[Any]:
        choices = as_list(inputs)
        if not all(isinstance(choice, str | int | np.integer) for choice in choices):
            raise DistridgeError(
                f"inputs takes columns, or a mapping of columns to distributions such as {{'x*': Uniform(0, 1)}}, "
                f"got {inputs!r}."
            )
        check_names("inputs", map(repr, choices))
        return choices

    def _inputs(self, given: Mapping[Any, Any]) -> tuple[list[Column], list[Any]]:
        """The columns and their distributions. A column that is named has its own, even if a pattern fits it."""
        singles = [choice for choice in given if not is_pattern(choice)]
        table = self.tables[0]
        if table.is_bare and len(singles) == len(given) == len(table.names):
            return self._claim(0, "inputs", singles), list(given.values())
        found = {choice: self._claim(0, "inputs", [choice]) for choice in sorted(given, key=is_pattern)}
        pairs = [(column, given[choice]) for choice in given for column in found[choice]]
        return [column for column, _ in pairs], [distribution for _, distribution in pairs]

    def _by_output(self, gradients: Any) -> dict[str, Any]:
        if gradients is None:
            return {}
        if not isinstance(gradients, Mapping):
            if len(self.outputs) > 1:
                raise DistridgeError(
                    f"With several outputs, say whose gradients these are: gradients={{{self.outputs[0]!r}: "
                    f"{gradients!r}}} (--gradients OUTPUT=COLUMNS)."
                )
            return {self.outputs[0]: gradients}
        names, by_output = Names(self.outputs), {}
        for output, choices in gradients.items():
            found = names.find(str(output))
            if len(found) != 1 or self.outputs[found[0]] in by_output:
                raise DistridgeError(
                    f"gradients names {output!r}. Name each output at most once, out of {listing(self.outputs)}."
                )
            by_output[self.outputs[found[0]]] = choices
        return by_output


def _named(role: str, columns: Sequence[Column], stem: str, alone: str = "") -> tuple[str, ...]:
    default = alone if len(columns) == 1 else ""
    return check_names(role, [name or default or f"{stem}{number}" for number, (_, name) in enumerate(columns, 1)])


def _declare(names: Sequence[str], declared: list[Any], distributions: Any) -> list[Any]:
    """Fill in the inputs that have no distribution yet: from a name first, then a pattern, and "*" last."""
    if distributions is None:
        return declared
    given = distributions if isinstance(distributions, Mapping) else {"*": distributions}
    finder, declared = Names(names), list(declared)
    for choice in sorted(given, key=lambda choice: (is_pattern(choice), choice == "*")):
        places = finder.find(str(choice)) or (finder.match(choice) if is_pattern(choice) else [])
        if not places:
            raise DistridgeError(f"A distribution is given for {choice!r}, but the inputs are {listing(names)}.")
        for place in places:
            if declared[place] is None:
                declared[place] = given[choice]
    return declared
