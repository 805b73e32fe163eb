"""Parquet files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from distridge.data.blocks import BLOCK_BYTES
from distridge.data.streams import Block
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.tables.cells import is_plain_number
from distridge.tables.table import Table, text_matrix

SUFFIXES = (".parquet", ".pq")


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self.schema = parquet.read_schema(path)
        super().__init__(path, self.schema.names)

    def holds_text(self, column: int) -> bool:
        kind = self.schema.types[column]
        return pa.types.is_dictionary(kind) or kind in (pa.string(), pa.large_string(), pa.bool_())

    def blocks(self, numbers: Sequence[int], texts: Sequence[int] = ()) -> Iterator[Block]:
        names = [self.names[column] for column in (*numbers, *texts)]
        done = 0
        # With a buffer size, a row group is read a page at a time and not whole.
        with parquet.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False) as file:
            for batch in file.iter_batches(max(256, BLOCK_BYTES // (8 * len(names))), columns=names):
                if batch.num_columns != len(names):
                    raise DistridgeError(f"{self.path} has several columns of one name. Give each its own.")
                values = [self._numbers(batch[self.names[column]], column, done) for column in numbers]
                cells = [batch[self.names[column]].cast(pa.string()).fill_null("") for column in texts]
                cells = list(map(compute.utf8_trim_whitespace, cells))
                yield {
                    "numbers": np.array(values, dtype=float).reshape(len(numbers), len(batch)).T,
                    "texts": text_matrix([column.to_numpy(zero_copy_only=False) for column in cells], len(batch)),
                    "blank": np.zeros(len(batch), bool),
                }
                done += len(batch)

    def _numbers(self, cells: pa.Array, column: int, done: int) -> Array:
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if pa.types.is_decimal(cells.type):
            # Arrow's direct cast does not round to the nearest float.
            cells = cells.cast(pa.string())
        if cells.type in (pa.string(), pa.large_string()):
            cells = compute.utf8_trim_whitespace(cells)
            cells = compute.if_else(compute.is_in(compute.utf8_lower(cells), pa.array(self.missing)), None, cells)
        try:
            return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            listed = enumerate(cells.to_pylist(), done + 1)
            odd = ((row, str(cell)) for row, cell in listed if cell is not None)
            row, cell = next(
                ((r, c) for r, c in odd if "," in c or not is_plain_number(c)), (done + 1, str(cells.type))
            )
            raise DistridgeError(
                f"Row {row}, {self.label(column)} of {self.path}: {cell[:60]!r} is not a number. "
                "Store the column as floats, with NaN for a failed run."
            ) from error
