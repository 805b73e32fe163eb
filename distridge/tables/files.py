"""Opening a table of any kind."""

import os
import re
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distridge.data.location import describe, without_credentials
from distridge.data.streams import Block
from distridge.errors import DistridgeError, import_extra
from distridge.tables import variables
from distridge.tables.arrays import ArrayTable
from distridge.tables.layout import TextOptions
from distridge.tables.table import Table

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
NETCDF = (".nc", ".nc4", ".cdf", ".netcdf")


def open_table(path: Any, options: TextOptions, sheet: str | None = None, wanted: Sequence[str] = ()) -> Table:
    """`wanted` are the names that will be asked for, which show how a file of arrays is laid out."""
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
        # Programs give plain text the suffixes .xls and .mat too, so the first bytes decide.
        with path.open("rb") as file:
            start = file.read(32)
        if suffix in WORKBOOKS and start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            import_extra("python_calamine", "excel")
            import_extra("pyarrow", "excel")
            from distridge.tables.workbooks import SheetTable

            return SheetTable(path, sheet, options)
        if sheet is not None:
            raise DistridgeError(f"The sheet {sheet!r} is asked of {path}, which is no workbook. Leave sheet= out.")
        if suffix == ".npy":
            return ArrayTable(path, variables.npy_variables(path), wanted)
        if suffix == ".npz":
            folder = tempfile.TemporaryDirectory(prefix="distridge-")
            table = ArrayTable(path, variables.npz_variables(path, folder.name), wanted)
            weakref.finalize(table, folder.cleanup)
            return table
        if re.match(rb"MATLAB \d\.\d MAT-file", start):
            return ArrayTable(path, variables.matlab_variables(path), wanted)
        if re.match(rb"CDF[\1\2\5]|\x89HDF", start):
            is_netcdf = suffix in NETCDF or start.startswith(b"CDF")
            found, opened = variables.netcdf_variables(path) if is_netcdf else variables.hdf5_variables(path)
            table = ArrayTable(path, found, wanted)
            weakref.finalize(table, opened.close)
            return table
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
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise DistridgeError(f"{path} cannot be read ({describe(error)}). Check it, or save it again.") from error
