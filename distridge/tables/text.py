"""Delimited text. Arrow parses each block of lines; one that it refuses is read cell by cell, to mend or to name."""

import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from distridge.data.streams import Block
from distridge.errors import DistridgeError
from distridge.tables.cells import MISSING, Notation, is_number, is_text
from distridge.tables.layout import COMMENT, TextOptions, find_layout, split
from distridge.tables.table import Table, text_matrix

BLOCK_CHARACTERS = 2**23
LONGEST_LINE = 2**24
# The layout is judged from this many lines, or from fewer where they are long.
HEAD_LINES, MIN_HEAD_LINES, HEAD_CHARACTERS = 500, 8, 2**17
ARROW_MISSING = sorted({spelling for word in MISSING for spelling in (word, word.upper())} | {"NaN", "None"})
SUMMARY = r'(?im)^[ "]*((?:grand )?totals?|sum|mean|average):?[ "]*'


class TextTable(Table):
    line_word = "Line"

    def __init__(self, path: Path, options: TextOptions, copy: Path | None = None) -> None:
        """`copy` holds the text, where `path` is a file of another kind."""
        self.path, self.options, self.source = path, options, copy or path
        head: list[str] = []
        size, above = 0, options.header or 0
        with self._open() as stream:
            while len(head) < above + (HEAD_LINES if size < HEAD_CHARACTERS else MIN_HEAD_LINES):
                if not (line := self._line(stream)):
                    break
                head.append(line)
                size += len(line)
        if any("\0" in line for line in head):
            raise DistridgeError(
                f"{path} is not text, nor a whole Excel, Parquet, NumPy, MATLAB, HDF5 or NetCDF file. Save it as one."
            )
        self.layout = find_layout(str(path), head, options)
        super().__init__(path, self.layout.names)
        self.units = {column: unit for column, unit in enumerate(self.layout.units) if unit not in ("", "-")}
        self.bookkeeping = self._dakota_columns(any(line.startswith("%") for line in head[: self.layout.skip]))

    def _dakota_columns(self, has_percent: bool) -> set[int]:
        """Dakota may write a counter, and then the name of an interface, in front of the variables."""
        first, second = [*map(str.lower, self.names), ""][:2]
        if first in ("eval_id", "mcmc_id"):
            return {0, 1} if second == "interface" else {0}
        if not self.has_header and second == "" and len(self.names) > 2 and set(self._sample(1)) == {"NO_ID"}:
            return {0, 1}
        return {0} if has_percent and first == "interface" else set()

    def _sample(self, column: int) -> list[str]:
        return [row[column] for row in self.layout.sample if column < len(row)]

    def holds_text(self, column: int) -> bool:
        return any(is_text(cell) or cell.lower() == "none" for cell in self._sample(column))

    @property
    def is_bare(self) -> bool:
        # What was passed over as a title may be a header that did not fit the rows.
        return not self.layout.skip

    def describe(self) -> str:
        if not self.has_header and self.layout.sample and any(map(is_text, self.layout.sample[0])):
            return (
                f"{super().describe()} A header needs one name for each column. If some of its names are numbers, "
                "give its line with header= (--header)."
            )
        if not self.layout.skip or (self.has_header and self.layout.skip == 1):
            return super().describe()
        return (
            f"{super().describe()} Its rows were taken to start at line {self.layout.skip + 1}. A header needs one "
            "name for each column; give its line with header= (--header) if it was missed."
        )

    def blocks(self, numbers: Sequence[int], texts: Sequence[int] = ()) -> Iterator[Block]:
        if self.options.decimal:
            notation = Notation(self.options.decimal, frozenset(numbers))
        else:
            sample = {column: self._sample(column) for column in numbers}
            notation = Notation.of(str(self.path), sample, "," if self.layout.delimiter == ";" else ".")
        with self._open() as stream:
            for _ in range(done := self.layout.skip):
                stream.readline()
            while text := stream.read(BLOCK_CHARACTERS):
                if not text.endswith("\n"):
                    text += self._line(stream).removesuffix("\n") + "\n"
                self._refuse_summary(text, done)
                if block := self._read_at_once(text, numbers, texts, notation.decimal):
                    lines = len(block["blank"])
                else:
                    block, lines = self._read_by_cell(text, stream, done, numbers, texts, notation)
                done += lines
                yield block

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        with pa.input_stream(self.source) as start:
            encoding = self.options.encoding or json.detect_encoding(start.read(4))
        with pa.input_stream(self.source) as raw:
            try:
                stream = io.TextIOWrapper(raw, encoding, errors="replace")
            except LookupError as error:
                raise DistridgeError(f"encoding={encoding!r} is unknown. Try 'utf-8' or 'cp1252'.") from error
            yield stream

    def _line(self, stream: TextIO) -> str:
        line = stream.readline(LONGEST_LINE)
        if len(line) == LONGEST_LINE:
            raise DistridgeError(f"{self.path} has a line of over {LONGEST_LINE:,} characters. Put one run on a line.")
        return line

    def _refuse_summary(self, text: str, done: int) -> None:
        """A spreadsheet's last row of totals would pass for a run, where its label is in a column that is not read."""
        tail = max(0, len(text) - 256 * self.layout.width)
        found = list(re.compile(SUMMARY + re.escape(self.layout.delimiter)).finditer(text, tail))
        labels = Counter(each[1] for each in found)
        for each in found:
            # Among text labels, "mean" may also name a baseline that comes first, or a kind of run that recurs.
            is_label = self.layout.starts_with_text and each[1].lower() in ("mean", "average")
            if not (is_label and (labels[each[1]] > 1 or (done, each.start()) == (self.layout.skip, 0))):
                line = done + text.count("\n", 0, each.start()) + 1
                raise DistridgeError(
                    f"{self.line_word} {line} of {self.path} starts with {each[1]!r}, as a summary of the runs "
                    "does. Delete it, or give it another label if it is a run."
                )

    def _read_at_once(self, text: str, numbers: Sequence[int], texts: Sequence[int], decimal: str) -> Block | None:
        """None unless each line is one row, with plain numbers in its cells."""
        layout = self.layout
        quotes = text.count('"') if '"' in text else 0
        if quotes % 2 or ("#" in text and re.search(r"(?m)^[ \t]*#(?!N/A)", text)):
            return None
        data = text.encode()
        if layout.aligned:
            data = b"\n".join([b" ".join(line.split()) for line in data.split(b"\n")])
        # Arrow's threads may let go of their input while Python exits, which aborts it if Python owns that memory.
        owned = pa.BufferOutputStream()
        owned.write(data)
        # Cells beyond the named ones must be empty, and Arrow's null type holds them to that.
        types = {str(column): pa.null() for column in range(len(self.names), layout.width)}
        types |= {str(column): pa.float64() for column in numbers} | {str(column): pa.string() for column in texts}
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(owned.getvalue()),
                arrow_csv.ReadOptions(
                    column_names=[str(column) for column in range(layout.width)],
                    block_size=max(2**20, 2**10 * layout.width),
                ),
                arrow_csv.ParseOptions(
                    delimiter=layout.delimiter, ignore_empty_lines=False, newlines_in_values=quotes > 0
                ),
                arrow_csv.ConvertOptions(
                    column_types=types, include_columns=list(types), null_values=ARROW_MISSING, decimal_point=decimal
                ),
            )
        except pa.ArrowInvalid:
            return None
        if quotes and len(table) != text.count("\n"):
            return None
        cells = [compute.utf8_trim_whitespace(table[str(column)]).to_numpy() for column in texts]
        if numbers:
            batches = table.select([str(column) for column in numbers]).to_batches()
            values = np.concatenate([batch.to_tensor(null_to_nan=True).to_numpy() for batch in batches if len(batch)])
            blank = np.isnan(values[:, 0])
            blank[blank] = np.isnan(values[blank]).all(axis=1)
        else:
            # With no number to fail on, a repeated header would pass for a run.
            name = self.names[texts[0]]
            if self.has_header and any((cells[0] == mark + name).any() for mark in ("", "%")):
                return None
            values, blank = np.empty((len(table), 0)), cells[0] == ""
        if blank.any():
            lines, filler = text.split("\n"), ' \t"' + layout.delimiter
            blank[blank] = [not lines[row].strip(filler) for row in np.flatnonzero(blank)]
        return {"numbers": values, "texts": text_matrix(cells, len(values)), "blank": blank}

    def _read_by_cell(
        self, text: str, rest: TextIO, done: int, numbers: Sequence[int], texts: Sequence[int], notation: Notation
    ) -> tuple[Block, int]:
        """The block, and how many lines it took: a quoted cell may run on into the `rest` of the file."""
        values, words, blank = [], [], []
        last = done
        for first, last, cells in self._rows(text.split("\n")[:-1], rest, done):  # noqa: B007
            if cells is None:
                continue
            blank.append(not any(cells))
            cells = [""] * len(self.names) if blank[-1] else self._fitted(cells, first)
            values.append([self._number(cells[column], notation, first, column) for column in numbers])
            words.append([cells[column] for column in texts])
        block = {
            "numbers": np.array(values, dtype=float).reshape(len(blank), len(numbers)),
            "texts": np.array(words, dtype=object).reshape(len(blank), len(texts)),
            "blank": np.array(blank, dtype=bool),
        }
        return block, last - done

    def _rows(self, lines: list[str], rest: Iterable[str], done: int) -> Iterator[tuple[int, int, list[str] | None]]:
        """Each row's first and last line, and its cells: None for a comment, or the header again."""
        layout, end = self.layout, done + len(lines)
        source: Iterator[str] = chain((line + "\n" for line in lines), rest)
        if layout.aligned:
            source = (" ".join(line.split()) for line in source)
        while done < end:
            first, line = done + 1, next(source)
            if COMMENT.match(line) and not (layout.starts_with_text and self._has_width(line)):
                done += 1
                yield first, done, None
                continue
            spaced = layout.delimiter != " "
            reader = csv.reader(chain([line], source), delimiter=layout.delimiter, skipinitialspace=spaced, strict=True)
            try:
                cells = [cell.strip() for cell in next(reader)]
            except csv.Error as error:
                raise DistridgeError(
                    f"{self.line_word} {first} of {self.path} cannot be split into cells ({error}). "
                    "Check its quotation marks."
                ) from error
            done += reader.line_num
            is_header = cells[1:] == self.names[1:] and cells[:1] in ([self.names[0]], ["%" + self.names[0]])
            yield first, done, None if self.has_header and is_header else cells

    def _has_width(self, line: str) -> bool:
        return len(split(line, self.layout.delimiter, self.layout.aligned)) == self.layout.width

    def _fitted(self, cells: list[str], line: int) -> list[str]:
        count = len(self.names)
        if len(cells) > count and self.layout.delimiter == " ":
            cells = [cell for cell in cells if cell]
        if len(cells) < count or any(cells[count:]):
            raise DistridgeError(
                f"{self.line_word} {line} of {self.path} has {len(cells)} cells, and the table has {count} "
                "columns. Give every row a cell for each column, with NaN where there is no value, or delete the line "
                "if it is no run."
            )
        return cells

    def _number(self, cell: str, notation: Notation, line: int, column: int) -> float:
        if cell.lower() in self.missing:
            return math.nan
        if (value := notation.read(cell, column)) is not None:
            return value
        if is_number(cell):
            remedy = (
                f"The decimal mark here is {notation.decimal!r}. Use one mark, and name it with decimal= (--decimal); "
                "the other may then separate thousands."
            )
        elif "\ufffd" in cell:
            remedy = "It is not UTF-8. Give the file's encoding, such as encoding='cp1252' (--encoding)."
        else:
            remedy = (
                "Write a plain number, with no unit. If it marks a failed run, name it with failed= (--failed). "
                "If it is a label, declare the input Categorical."
            )
        raise DistridgeError(
            f"{self.line_word} {line}, {self.label(column)} of {self.path}: {cell[:60]!r} is not a number. {remedy}"
        )
