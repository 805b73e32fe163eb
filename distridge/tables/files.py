"""Opening a table of any kind."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distridge.data.location import describe, without_credentials
from distridge.data.streams import Block
from distridge.errors import DistridgeError, import_extra
from distridge.tables.arrays import ArrayTable
from distridge.tables.layout import TextOptions
from distridge.tables.table import Table


def open_table(path: Any, options: TextOptions) -> Table:
    if not isinstance(path, str | os.PathLike):
        raise DistridgeError(f"Expected a table's path, got a {type(path).__name__}. Wrap arrays as Samples(x, f).")
    if "://" in str(path):
        raise DistridgeError(
            f"{without_credentials(str(path))} is a URL, and a table must be a local file. Download it."
        )
    path = Path(path).expanduser()
    if not path.is_file():
        cause = (
            "is not a regular file. Give a table saved to disk" if path.exists() else "does not exist. Check the path"
        )
        raise DistridgeError(f"{path} {cause}.")
    suffix = path.suffix.lower()
    with _reading(path):
        if suffix in (".npy", ".npz"):
            return ArrayTable.from_npy(path) if suffix == ".npy" else ArrayTable.from_npz(path)
        import_extra("pyarrow", "tables")
        from distridge.tables.parquet import SUFFIXES, ParquetTable
        from distridge.tables.text import TextTable

        return ParquetTable(path) if suffix in SUFFIXES else TextTable(path, options)


def read_rows(table: Table, numbers: Sequence[int], texts: Sequence[int] = ()) -> Iterator[Block]:
    """`table.blocks`, with the errors of a damaged file named as such."""
    with _reading(table.path):
        yield from table.blocks(numbers, texts)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise DistridgeError(f"{path} cannot be read ({describe(error)}). Check it, or save it again.") from error
