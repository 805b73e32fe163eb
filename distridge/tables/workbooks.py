"""Excel and OpenDocument workbooks. A sheet is copied to text, whose rules find its title, header and units."""

import csv
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from distridge.errors import DistridgeError
from distridge.tables.cells import is_number
from distridge.tables.columns import Names
from distridge.tables.layout import TextOptions
from distridge.tables.table import listing
from distridge.tables.text import TextTable


class SheetTable(TextTable):
    line_word = "Row"

    def __init__(self, path: Path, sheet: str | None, options: TextOptions) -> None:
        folder = tempfile.TemporaryDirectory(prefix="distridge-")
        weakref.finalize(self, folder.cleanup)
        copy = Path(folder.name) / "sheet.tsv"
        try:
            with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
                # The reader does not give the merged cells of OpenDocument.
                merges = path.suffix.lower() != ".ods"
                chosen = workbook.get_sheet_by_name(_choose(workbook, path, sheet), load_merged_cells=merges)
                _copy(chosen, chosen.merged_cell_ranges if merges else [], copy)
        except CalamineError as error:
            raise ValueError(str(error)) from error
        shown = path if sheet is None else path.with_name(f"{path.name} [{sheet.replace('/', ' ')}]")
        super().__init__(shown, replace(options, delimiter="\t", encoding="utf-8"), copy)


def _choose(workbook: CalamineWorkbook, path: Path, wanted: str | None) -> str:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if wanted is not None:
        if not (found := Names(names).find(wanted)):
            raise DistridgeError(f"{path} has no sheet {wanted!r}. Its sheets are {listing(names)}.")
        return names[found[0]]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    loaded = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in visible)
    filled = (
        visible if len(visible) == 1 else [s.name for s in loaded if s.height and any(map(_has_number, s.iter_rows()))]
    )
    if len(filled) != 1:
        raise DistridgeError(
            f"{path} has numbers on {len(filled)} visible sheets. Name the one that holds the runs with sheet= "
            f"(--sheet), out of {listing(names)}."
        )
    return filled[0]


def _has_number(row: Sequence[Any]) -> bool:
    return any(is_number(str(cell).strip()) for cell in row)


def _copy(sheet: CalamineSheet, merged: Sequence[Any], path: Path) -> None:
    """One line for each row, so that a message gives the number that the user sees."""
    rows, (top, left) = sheet.to_python(preserve_errors=True), sheet.start or (0, 0)
    for (first, column), (last, _) in merged:
        # A cell that is merged down several runs holds for them all.
        is_inside = 0 <= first - top < len(rows) and 0 <= column - left < len(rows[0])
        if is_inside and _has_number(rows[first - top]):
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    typed = (cell.strip() for row in rows for cell in row if isinstance(cell, str))
    # Numbers typed as text have their author's decimal mark, and true numbers must not outvote it.
    without_mark = any(("," in cell or "." in cell) and is_number(cell) for cell in typed)
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("\n" * top)
        csv.writer(file, delimiter="\t").writerows([_spelt(cell, without_mark) for cell in row] for row in rows)


def _spelt(cell: Any, without_mark: bool) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if not isinstance(cell, float):
        return " ".join(str(cell).splitlines())
    text = repr(cell).removesuffix(".0")
    if without_mark and "." in text:
        sign, digits, exponent = Decimal(text).as_tuple()
        return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
    return text
