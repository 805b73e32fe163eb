"""Writing a table as delimited text or Parquet. It appears whole or not at all."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, parquet

from distridge.data.drafts import draft_of, remove_drafts
from distridge.data.location import Location, describe
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.tables.cells import is_plain_number
from distridge.tables.parquet import SUFFIXES

DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
# A spreadsheet that splits cells at another delimiter starts a cell after each of those, too.
FORMULA = re.compile(r"(^|[,;\t\r\n])(?=[\s\"]*[=+\-@])")


def as_text(cell: str) -> str:
    """`cell` with an apostrophe before whatever a spreadsheet would run as a formula."""
    return cell if is_plain_number(cell) else FORMULA.sub(r"\1'", cell)


def is_table_file(target: Location) -> bool:
    """Whether `write_table` can write there."""
    return target.is_local and Path(target.address).suffix.lower() in (*DELIMITERS, *SUFFIXES)


def write_table(target: Location, names: Sequence[str], blocks: Iterable[Sequence[Array]], *, overwrite: bool) -> None:
    """Each block is a list of columns, of floats or of str objects. NaN is written as an empty cell."""
    path = Path(target.address)
    suffix = path.suffix.lower()
    if not is_table_file(target):
        raise DistridgeError(
            f"{target} must be a local .csv, .tsv, .txt or .parquet file, or end in .zarr for a store."
        )
    spell = as_text if suffix in DELIMITERS else str
    staging = Path(draft_of(path))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as cleanup:
            cleanup.callback(staging.unlink, missing_ok=True)
            writer = None
            with ExitStack() as writing:
                for columns in blocks:
                    arrays = [
                        pa.array(list(map(spell, c)) if c.dtype == object else c, from_pandas=True) for c in columns
                    ]
                    batch = pa.record_batch(arrays, names=list(map(spell, names)))
                    writer = writer or writing.enter_context(_writer(staging, suffix, batch.schema))
                    writer.write_batch(batch)
            if path.exists() and not overwrite:
                raise DistridgeError(f"{target} already exists. Choose another path, or pass --overwrite.")
            os.replace(staging, path)
    except OSError as error:
        raise DistridgeError(f"{target} could not be written: {describe(error)}") from error
    remove_drafts(path)


def _writer(path: Path, suffix: str, schema: pa.Schema) -> csv.CSVWriter | parquet.ParquetWriter:
    if suffix in SUFFIXES:
        return parquet.ParquetWriter(path, schema)
    return csv.CSVWriter(path, schema, write_options=csv.WriteOptions(delimiter=DELIMITERS[suffix]))
