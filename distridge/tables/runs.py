"""Which columns of which files make up a set of runs, and those runs as a stream."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from distridge.data.samples import Samples
from distridge.data.streams import Block
from distridge.errors import DistridgeError
from distridge.numerics.joint import Inputs
from distridge.numerics.outputs import Output, PlacedOutput
from distridge.numerics.space import InputSpace
from distridge.tables.categories import read_inputs
from distridge.tables.claims import Claims, by_choice
from distridge.tables.columns import Column, Names, as_list, is_pattern, pair_gradients
from distridge.tables.failures import Markers, MarkerWatch
from distridge.tables.files import open_table
from distridge.tables.inputs import choose_inputs
from distridge.tables.layout import TextOptions
from distridge.tables.outputs import choose_outputs
from distridge.tables.pairing import Pairing, side_by_side
from distridge.tables.table import Table, listing, without_blanks

# Shares with two printed decimals may miss a sum of 1 by this much.
PRINTED_SHARES = 0.02


class TableRuns:
    """The runs in one to three files. The arguments are those of `read_table` and of `Inputs`."""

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
        *,
        sheet: Any = None,
        label: str | None = None,
        failed: Any = None,
        units: Mapping[str, str] | None = None,
        correlation: Mapping[tuple[str, ...], float] | None = None,
        shares: Sequence[Sequence[str]] | None = None,
    ) -> None:
        self.markers, self.grad_units = Markers(failed), grad_units
        self.tables = _opened(path, sheet, options, _names_in([inputs, outputs]))
        if label is not None and len(self.tables) == 1:
            raise DistridgeError(f"label={label!r} joins several files, but there is one. Leave it out.")
        for table in self.tables:
            table.missing |= self.markers.words
        self.pairings = [Pairing(self.tables[0], other, label) for other in self.tables[1:]]
        labels = [[each.labels[0] for each in self.pairings if each.labels]]
        labels += [list(each.labels[1:]) if each.labels else [] for each in self.pairings]
        self.claims = list(map(Claims, self.tables, labels))
        first, output_file, gradient_file = self.claims[0], min(1, len(self.tables) - 1), len(self.tables) - 1

        # The most particular choices go first, so that a pattern such as "*" means the rest.
        weights = [] if weight is None else [place for place, _ in first.claim("weight", [weight])]
        if len(weights) > 1:
            raise DistridgeError(f"weight must be one column, but {weight!r} fits {len(weights)}.")
        first.weight = next(iter(weights), None)
        with first.reserving("inputs", as_list(inputs)):
            results, self.layout = choose_outputs(self.claims[output_file], outputs)
        slopes = {
            output: (self.claims[gradient_file].claim(f"gradients of {output}", choices), as_list(choices))
            for output, choices in self._by_output(gradients).items()
        }
        if len(self.tables) == 3 and not slopes:
            raise DistridgeError(
                f"Nothing is read from {self.tables[2].path}. Choose its columns with gradients= (--gradients)."
            )
        places, joint = choose_inputs(first, inputs, distributions)
        joint = Inputs(joint, correlation or None, shares or None)
        self.inputs = InputSpace.of(self._with_units(joint, {} if units is None else units))

        self._arrays = {"x": (0, places), "f": (output_file, results)}
        self._with_gradients = np.zeros(self.layout.width, bool)
        if slopes:
            with_slopes = [self.layout[name] for name in self.layout if name in slopes]
            paired = [place for output in with_slopes for place in self._paired(output, *slopes[output.name])]
            self._arrays["grad"] = (gradient_file, paired)
        if weights:
            self._arrays["weight"] = (0, weights)
        self.samples({"x": np.empty((0, len(places))), "f": np.empty((0, self.layout.width))})

    def samples(self, arrays: Mapping[str, Any]) -> Samples:
        described = {name: each.description for name, each in self.layout.items()}
        return Samples(**arrays, inputs=self.inputs, outputs=described, grad_units=self.grad_units)

    def blocks(self) -> Iterator[Block]:
        """The arrays of a store, a block at a time."""
        columns: list[list[int]] = [[] for _ in self.tables]
        spans = {}
        for name, (file, places) in self._arrays.items():
            spans[name] = file, slice(len(columns[file]), len(columns[file]) + len(places))
            columns[file] += places
        first, count = self.tables[0], len(self.inputs)
        streams = [without_blanks(read_inputs(first, self.inputs, columns[0][:count], columns[0][count:]))]
        streams += [each.rows(columns[0][0], chosen) for each, chosen in zip(self.pairings, columns[1:], strict=True)]
        watch, rows = MarkerWatch(self.layout), 0
        for parts in side_by_side(streams, sum(map(len, columns))):
            block = {name: parts[file][:, span] for name, (file, span) in spans.items()}
            self._check(block, rows)
            if not self.markers.is_declared:
                watch.add(block["x"], block["f"])
            rows += len(parts[0])
            yield self._shaped(block)
        if not rows:
            raise DistridgeError(f"{first.path} has no rows. Check the file.")
        if not self.markers.is_declared:
            watch.check(self.tables[self._arrays["f"][0]].path)

    def _check(self, block: Block, done: int) -> None:
        path = self.tables[0].path
        where = f"the runs in {path} (row 0 is run {done + 1:,})"
        self.inputs.check_levels(block["x"], where)
        self.inputs.check_shares(block["x"], where, PRINTED_SHARES)
        if "weight" in block and (negative := np.flatnonzero(block["weight"] < 0)).size:
            raise DistridgeError(
                f"Run {done + negative[0] + 1} of {path} has the weight {block['weight'][negative[0], 0]:g}. "
                "Weights cannot be negative: check the column."
            )

    def _shaped(self, block: Block) -> Block:
        given, continuous = block["f"], self.inputs.continuous
        block["f"] = self.markers.removed(given)
        if "grad" in block:
            grad = block["grad"].reshape(len(given), -1, continuous.sum())
            if not (self._with_gradients.all() and continuous.all()):
                grad, known = np.full((*given.shape, len(continuous)), np.nan), grad
                grad[np.ix_(np.arange(len(given)), self._with_gradients, continuous)] = known
            if self.markers.numbers:
                grad[np.isnan(block["f"]) & ~np.isnan(given)] = np.nan
            block["grad"] = grad
        return {name: array[:, 0] if name != "x" and array.shape[1] == 1 else array for name, array in block.items()}

    def _paired(self, output: PlacedOutput, found: Sequence[Column], choices: Sequence[Any]) -> list[int]:
        """The columns of an output's derivatives, point by point, by the continuous inputs."""
        claims, places, continuous = self.claims[-1], np.array(self._arrays["x"][1]), self.inputs.continuous
        if not continuous.any():
            raise DistridgeError("gradients are chosen, but no input is continuous. Leave them out.")
        count = len(found) // output.size
        if output.shape:
            array = claims.chooser.group(choices[0])
            grid = claims.table.grid(array) if array is not None else None
            shape = tuple(map(len, grid.coords.values())) if grid else ()
            if shape != (*output.shape, count)[: len(output.shape) + (count > 1)] or len(found) != count * output.size:
                raise DistridgeError(
                    f"The gradients of {output} must be one array, with the inputs along its last axis. "
                    f"Got {listing([column.name for column in found], 5)}."
                )
        # A file may have a column for every input, or only for those that have a derivative.
        paired = np.ones_like(continuous) if count == len(places) else continuous
        listed = not any(map(is_pattern, choices))
        first = pair_gradients(output.name, self.tables[0].names, places[paired].tolist(), found[:count], listed)
        self._with_gradients[output.columns] = True
        return np.add.outer(count * np.arange(output.size), np.array(first)[continuous[paired]]).ravel().tolist()

    def _with_units(self, joint: Inputs, units: Any) -> Inputs:
        if not isinstance(units, Mapping) or not all(isinstance(unit, str) for unit in units.values()):
            raise DistridgeError(f"units must map inputs and outputs to text, like {{'drag': 'N'}}, got {units!r}.")
        names = [*joint, *self.layout]
        given = {names[n]: units[key] for n, key in by_choice("A unit", units, "inputs and outputs", names).items()}
        self.layout = self.layout.described({name: Output(given[name]) for name in given if name in self.layout})
        return Inputs(joint, units=joint.units | {name: given[name] for name in given if name in joint})

    def _by_output(self, gradients: Any) -> dict[str, Any]:
        outputs = self.layout.names
        if gradients is None:
            return {}
        if not isinstance(gradients, Mapping):
            if len(outputs) > 1:
                raise DistridgeError(
                    f"With several outputs, say whose gradients these are: gradients={{{outputs[0]!r}: "
                    f"{gradients!r}}} (--gradients OUTPUT=COLUMNS)."
                )
            return {outputs[0]: gradients}
        names, by_output = Names(outputs), {}
        for output, choices in gradients.items():
            found = names.find(str(output))
            if len(found) != 1 or outputs[found[0]] in by_output:
                raise DistridgeError(
                    f"gradients names {output!r}. Name each output at most once, out of {listing(outputs)}."
                )
            by_output[outputs[found[0]]] = choices
        return by_output


def _opened(path: Any, sheet: Any, options: TextOptions, wanted: Sequence[str]) -> list[Table]:
    """Several sheets of one workbook count as several files."""
    paths, sheets = (list(each) if isinstance(each, list | tuple) else [each] for each in (path, sheet))
    paths, sheets = (
        paths * len(sheets) if len(paths) == 1 else paths,
        sheets * len(paths) if len(sheets) == 1 else sheets,
    )
    if not 1 <= len(paths) <= 3:
        raise DistridgeError(f"Give one table, or those of the inputs, outputs and gradients. Got {len(paths)}.")
    if len(sheets) != len(paths) or not all(isinstance(each, str | None) for each in sheets):
        raise DistridgeError(f"sheet takes a sheet's name, or one for each of the {len(paths)} files. Got {sheet!r}.")
    return [open_table(one, options, name or None, wanted) for one, name in zip(paths, sheets, strict=True)]


def _names_in(choices: Any) -> list[str]:
    """Every text in nested arguments that may name an array."""
    if isinstance(choices, str):
        return [choices.rpartition("=")[2]]
    if isinstance(choices, Mapping):
        choices = [value if isinstance(value, list | tuple) else key for key, value in choices.items()]
    return [name for each in choices for name in _names_in(each)] if isinstance(choices, list | tuple) else []
