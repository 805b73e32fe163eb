"""How a text table is laid out, judged from its first lines: the delimiter, the header and the units."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from distridge.errors import DistridgeError, check_choice, check_count
from distridge.tables.cells import is_number, is_plain_number, is_text

# A space stands for any run of spaces and tabs. Of two that explain a file equally well, the earlier is taken.
DELIMITERS = ("\t", ";", "|", ",", " ")
UNIT = re.compile(r"\[.*\]|\(.*\)|-?")
LAST_HEADER_LINE = 10_000
COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A)")


@dataclass(frozen=True)
class TextOptions:
    """What the user says about a text file. None leaves it to be judged from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter is not None:
            check_choice("delimiter", self.delimiter, DELIMITERS)
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        if self.header is not None:
            check_count("header (the header's line number, or 0 for none)", self.header, least=0)
            if self.header > LAST_HEADER_LINE:
                raise DistridgeError(f"header must be a line up to {LAST_HEADER_LINE:,}, got {self.header}.")


@dataclass(frozen=True)
class Layout:
    """`skip` lines stand above the rows, which have `width` cells, or more where they end in a delimiter.

    `aligned` means that runs of spaces separate cells, so that none can be empty. `sample` holds the first rows.
    """

    delimiter: str
    aligned: bool
    names: list[str]
    width: int
    skip: int
    sample: list[list[str]]
    starts_with_text: bool
    units: list[str]


def split(line: str, delimiter: str, aligned: bool = True) -> list[str]:
    line = " ".join(line.split()) if delimiter == " " and aligned else line.rstrip("\n")
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != " "), [])
    except csv.Error:
        # A cell beyond the csv module's limit: a long line, and the wrong delimiter.
        return [line]
    return [cell.strip() for cell in cells]


def filled_width(cells: Sequence[str]) -> int:
    return max((place + 1 for place, cell in enumerate(cells) if cell), default=0)


def find_layout(name: str, lines: Sequence[str], options: TextOptions) -> Layout:
    body = lines[options.header or 0 :]
    # A hash starts a comment, unless it starts every line, as in run labels such as #12.
    body = [line for line in body if not COMMENT.match(line)] if _has_comments(body) else body
    if options.delimiter or options.decimal == ",":
        return _with_delimiter(name, lines, body, options.delimiter or _best(body, "\t;| ,"), options)
    layout = _with_delimiter(name, lines, body, _best(body, DELIMITERS), options)
    commas = ["," in row[0] for row in layout.sample if row[0]]
    if layout.width > 1 or not any(commas):
        return layout
    # Lines such as 1,5 are one number or two.
    as_two = _with_delimiter(name, lines, body, ",", options)
    if options.decimal or (as_two.width == 2 and any(as_two.names)):
        return as_two
    if all(commas) and not any(layout.names):
        raise DistridgeError(
            f"{name} has no header, and {layout.sample[0][0]!r} may be one number with a decimal comma, or two "
            "numbers. Say which with decimal=',' or delimiter=',' (--decimal, --delimiter)."
        )
    return layout


def _has_comments(lines: Sequence[str]) -> bool:
    return any(re.search(r"\d", line) and not COMMENT.match(line) for line in lines[1:])


def _best(lines: Sequence[str], delimiters: Sequence[str]) -> str:
    """The delimiter under which most of the text reads as numbers. The first lines may be a title, and have no say."""
    lines = [line for line in lines if any(map(is_number, re.split(r'[\s,;|"]+', line)))]
    lines = lines[len(lines) // 2 :]
    rows = {mark: [split(line, mark) for line in lines] for mark in delimiters}
    cells = {mark: [cell for row in rows[mark] for cell in row] for mark in delimiters}
    explained = {mark: sum(map(_explained, rows[mark])) for mark in delimiters}
    best = max(delimiters, key=explained.__getitem__)
    # Spaces also bring out the numbers in labels such as "run 7". They separate cells only if nothing else does.
    for mark in delimiters if best == " " else ():
        joins_numbers = any(len(words := cell.split()) > 1 and all(map(is_number, words)) for cell in cells[mark])
        if explained[mark] and all(mark in line for line in lines) and not joins_numbers:
            return mark
    return best


def _explained(cells: Sequence[str]) -> int:
    """The length of a row's numbers. A whole line such as 1,250,300 is three numbers, and not one with separators."""
    reads = is_number if sum(map(bool, cells)) > 1 else is_plain_number
    return sum(len(cell) + 1 for cell in cells if reads(cell))


def _with_delimiter(
    name: str, lines: Sequence[str], body: Sequence[str], delimiter: str, options: TextOptions
) -> Layout:
    # Last line first: where two widths are equally common, the rows' is wanted and not the title's.
    numeric = [(line, cells) for line in body[::-1] if any(map(is_number, cells := split(line, delimiter)))]
    if not numeric:
        raise DistridgeError(
            f"{name} does not start with any rows of numbers. A table needs a row for each run, with cells "
            "separated by commas, semicolons, tabs or spaces."
        )
    single = {len(split(line, " ", aligned=False)) for line, _ in numeric} if delimiter == " " else set()
    aligned = delimiter == " " and single != {max(len(cells) for _, cells in numeric)}
    if delimiter == " " and not aligned:
        numeric = [(line, split(line, " ", aligned=False)) for line, _ in numeric]
    width = Counter(len(cells) for _, cells in numeric).most_common(1)[0][0]
    full = [cells for _, cells in numeric if len(cells) == width]
    columns = [c for c in range(width) if 2 * sum(is_number(cells[c]) for cells in full) >= len(full)]
    columns = columns or [c for c in range(width) if any(is_number(cells[c]) for cells in full)]
    filled = sorted(map(filled_width, full))
    used, usual = filled[-1], max(filled[len(filled) // 2], columns[-1] + 1)
    rows = [split(line, delimiter, aligned) for line in lines]

    def is_run(cells: list[str]) -> bool:
        return len(cells) >= used and 2 * sum(is_number(cells[c]) for c in columns) > len(columns)

    def as_names(line: str) -> list[str]:
        """The names on a line, or none if they do not fit the rows. numpy.savetxt puts a hash before them."""
        for mark in dict.fromkeys([delimiter, *DELIMITERS]):
            names = split(re.sub(r"^\s*[#%]+ *", "", line), mark)
            # pandas gives its index an empty name, which between single spaces is easily lost.
            if not aligned and line.startswith(" ") and mark == delimiter == " " and len(names) == width - 1:
                names = ["", *names]
            # R quotes its row names, and gives them no header.
            if len(names) == width - 1 and re.match(r'"[^"]*".[^"]', numeric[0][0]) and line.startswith('"'):
                names = ["", *names]
            named = usual <= len(names) and filled_width(names) <= width
            if named and (mark == delimiter or len(names) == width > 2):
                return names[: max(used, filled_width(names))]
        return []

    def is_header(names: list[str]) -> bool:
        cells = [names[c] for c in columns] if names else []
        return not any(map(is_number, cells)) and 2 * sum(map(is_text, cells)) >= max(1, len(cells))

    first_run = next((number for number, cells in enumerate(rows) if is_run(cells)), len(rows))
    if options.header:
        header = options.header
        if not as_names(lines[header - 1]):
            raise DistridgeError(
                f"Line {header} of {name} does not name the {used} columns of its rows. Check header=."
            )
    elif options.header is None:
        above = {number + 1: as_names(line) for number, line in enumerate(lines[:first_run])}
        header = _choose_header({n: names for n, names in above.items() if is_header(names)}, delimiter, lines)
        if not header:
            _refuse_numbered_header(name, rows[first_run : first_run + 2], first_run + 1)
    else:
        header = 0
    units: list[str] = []
    if header:
        names, skip = as_names(lines[header - 1]), header
        if skip < len(rows) and any(rows[skip]) and all(map(UNIT.fullmatch, rows[skip])):
            units, skip = [cell[1:-1].strip() for cell in rows[skip]], skip + 1
    else:
        names, skip = [""] * used, _title_lines(rows[:first_run], width)
    sample = [cells for cells in rows[skip:] if len(cells) >= used and any(cells)]
    labelled = 2 * sum(is_text(cells[0]) for cells in full) > len(full)
    return Layout(delimiter, aligned, names, width, skip, sample, labelled, units if len(units) >= len(names) else [])


def _choose_header(candidates: dict[int, list[str]], delimiter: str, lines: Sequence[str]) -> int:
    """The line with the most different names. Units stand below a header, and titles and comments above it."""

    def merit(number: int) -> tuple[bool, bool, int, int]:
        names = candidates[number]
        plain = not COMMENT.match(lines[number - 1])
        title_may_fit = delimiter == " " or len(names) == 1 or not plain
        return not all(map(UNIT.fullmatch, names)), plain, len(set(names) - {""}), number if title_may_fit else -number

    return max(candidates, key=merit, default=0)


def _title_lines(rows: Sequence[list[str]], width: int) -> int:
    """How many lines of a file with no header are a title. What may be a failed or damaged run is not."""
    count = 0
    for number, cells in enumerate(rows):
        if not any(cells):
            continue
        like_a_run = not any(map(is_text, cells)) or is_number(cells[0])
        if not COMMENT.match(cells[0]) and (like_a_run or (len(cells) == width and any(map(is_number, cells)))):
            break
        count = number + 1
    return count


def _refuse_numbered_header(name: str, rows: Sequence[list[str]], line: int) -> None:
    """pandas numbers columns that have no names, and such a header looks like a run."""
    if len(rows) < 2 or all(cell.isdigit() for cell in rows[1]):
        return
    cells = rows[0][rows[0][0] == "" :]
    if len(cells) > 1 and cells == [str(number) for number in range(len(cells))]:
        raise DistridgeError(
            f"Line {line} of {name} counts 0, 1, …, so it may be a header or a run. Say which with "
            f"header={line} or header=0 (--header)."
        )
