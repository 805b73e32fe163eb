import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

import distridge as dr
from distridge.tables import text

CLEAN = "x1,x2,f\n0.5,-1.25,3.5\n0.75,2.5,\n1e-05,3,4.125\n"
VALUES = np.array([[0.5, -1.25, 3.5], [0.75, 2.5, np.nan], [1e-5, 3, 4.125]])
FILLED = CLEAN.replace("2.5,\n", "2.5,NaN\n")
ROWS = FILLED.partition("\n")[2]


def per_line(template, source=CLEAN, header=None):
    first, *rest = source.splitlines()
    return "\n".join([(header or template).format(first, 0), *(template.format(r, n) for n, r in enumerate(rest, 1))])


SAVED = {
    "clean": CLEAN,
    "no final newline": CLEAN.rstrip(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "decimal commas and spaces": FILLED.replace(",", " ").replace(".", ","),
    "quoted decimal commas": per_line('"{}"', CLEAN.replace(",", '"|"').replace(".", ",")).replace("|", ","),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "single spaces": CLEAN.replace(",", " "),
    "aligned": per_line("  {} ", FILLED.replace(",", "   ").replace("0.75  ", "0.75\t")),
    "padded": CLEAN.replace(",", " , "),
    "header case": CLEAN.replace("x1,x2,f", " X1, x2 ,F "),
    "pandas index": per_line("{1},{0}", header=",{}"),
    "R row names": per_line('"{1}" {0}', FILLED.replace(",", " ").replace("NaN", "NA"), '"x1" "x2" "f"'),
    "trailing delimiter": per_line("{},"),
    "trailing delimiter in rows": per_line("{},", header="{}"),
    "trailing delimiter in header": per_line("{}", header="{},"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Wing study 2, March 2026\n\n" + CLEAN,
    "padded title": "Wing study,,\nMach,0.8,\n,,\n" + CLEAN,
    "title as wide as the table": "My wing study\n" + FILLED.replace(",", " "),
    "title with numbers": "Study 7 of 2026\n" + CLEAN.replace(",", "\t"),
    "units": CLEAN.replace("f\n", "f\n[m],[-],(N)\n"),
    "savetxt": "# made by a script\n# x1 x2 f\n" + ROWS,
    "comments": CLEAN.replace("\n0.75", "\n# again, 2\n#9,9,9\n0.75"),
    "repeated header": CLEAN.replace("\n0.75", "\nx1,x2,f\n0.75"),
    "fortran": CLEAN.replace("1e-05", "1.0D-05"),
    "minus sign": CLEAN.replace("-1.25", "−1.25"),
    "spreadsheet gap": CLEAN.replace("2.5,\n", "2.5,#N/A\n"),
    "labels with hashes": per_line("#{1},{0}", header="run,{}"),
    "labels with numbers": per_line("run {1}\t{0}", CLEAN.replace(",", "\t"), "label\t{}"),
    "notes": per_line('{},"one, 2\nand ""three"""', header="{},note"),
    "notes in another encoding": per_line("{},café", header="{},note").encode("cp1252"),
    "dates": per_line("{};01.02", CLEAN.replace(",", ";").replace(".", ","), "{};day"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, inputs="x*", outputs="f", **options):
        path = tmp_path / "runs.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        runs = dr.read_table(path, inputs, outputs, **options)
        return np.column_stack([runs.x, runs.f])

    return read


@pytest.mark.parametrize("block", [7, 2**20])
@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them_give_the_clean_result(read, monkeypatch, form, block):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", block)
    assert_array_equal(read(SAVED[form]), VALUES)


@pytest.mark.parametrize("form", ["clean", "crlf", "decimal commas", "aligned", "pandas index", "trailing delimiter"])
def test_common_forms_are_never_read_cell_by_cell(read, monkeypatch, form):
    monkeypatch.delattr(text.TextTable, "_read_by_cell")
    assert_array_equal(read(SAVED[form]), VALUES)


@pytest.mark.parametrize("title", ["", "Wing study\n", "# seed 4\n\n"])
@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
def test_no_header(read, title, delimiter):
    assert_array_equal(read(title + ROWS.replace(",", delimiter), "1-2", -1), VALUES)


REFUSED = [
    (CLEAN.replace("2.5,", "oops,"), r"Line 3, column 2 \('x2'\).*'oops' is not a number"),
    (CLEAN.replace("3.5", "FAILED"), r"Line 2, column 3 \('f'\).*'FAILED'"),
    ("Title\n\n" + CLEAN.replace("4.125", "4 N"), r"Line 6, column 3"),
    (CLEAN.replace("2.5,", "2.5"), "Line 3 .* has 2 cells, and the table has 3"),
    (CLEAN.replace("4.125", "4,125"), "Line 4 .* has 4 cells"),
    (per_line("{},", header="{}").replace("4.125,", "4,125"), "Line 4 .* has 4 cells"),
    ("x1  x2  f\n1.5  2.5  3\n1.5       3\n2.5  1.5  4\n", "Line 3 .* has 2 cells"),
    (CLEAN.replace("4.125", '"4,125"'), "Line 4, column 3.*decimal mark here is '.'"),
    (CLEAN.replace("4.125", '"4.125,5"'), "Line 4, column 3.*decimal mark here is '.'"),
    (CLEAN.replace("4.125", '"41,25.5"'), "Line 4, column 3.*is not a number"),
    ("x1\tx2\tf\n1\t2\t1,250\n2\t3\t950\n", "'1,250' may have a decimal mark or a thousands separator"),
    ("x1;x2;f\n1;2;1.250\n2;3;950\n", "'1.250' may have"),
    ("x1;x2;f\n1,5;2,5;1.25\n2,5;3;950\n", "Line 2, column 3.*decimal mark here is ','"),
    (per_line('{},"open', header="{},note"), "Line 2 .*quotation marks"),
    (per_line("{1},{0}", header="run,{}") + "\nTotal,1,2,3\n", "Line 5 .* starts with 'Total'"),
    ("run,x1,x2,f\na,1,2,3\nb,3,4,5\nAverage,2,3,4\n", "Line 4 .* starts with 'Average'"),
    ("x1,x2,f,f\n1,2,3,4\n", "'f' fits column 3 .* and column 4"),
    ("x1,x2,g\n1,2,3\n", "no column for 'f'. Its columns are 'x1', 'x2', 'g'"),
    ("x1 (°),x2,f\n1,2,3\n".encode("cp1252"), "not UTF-8.*encoding"),
    (ROWS, "no header: choose them by position"),
    ("0,1,2\n" + ROWS, "may be a header or a run"),
    ("1,5\n2,25\n", "one number with a decimal comma, or two"),
    ("x1,x2,f\n", "rows of numbers"),
    ("", "rows of numbers"),
    (b"PK\3\4\0\0\10\0", "is not text"),
]


@pytest.mark.parametrize("block", [7, 2**20])
@pytest.mark.parametrize(("content", "message"), REFUSED)
def test_bad_and_ambiguous_files_get_the_cause(read, monkeypatch, content, message, block):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", block)
    with pytest.raises(dr.DistridgeError, match=message):
        read(content)


def test_options_settle_what_is_ambiguous(read):
    assert_array_equal(read("x1\tf\n1\t1,250\n", decimal=","), [[1, 1.25]])
    assert_array_equal(read("1,5\n2,25\n", 0, 1, delimiter=","), [[1, 5], [2, 25]])
    assert_array_equal(read("0,1,2\n" + ROWS, ["0", "1"], "2", header=1), VALUES)
    assert_array_equal(read("0,1,2\n" + ROWS, [0, 1], 2, header=0), [[0, 1, 2], *VALUES])
    assert_array_equal(read("α,f\n1,2.5\n".encode("cp1253"), "α", encoding="cp1253"), [[1, 2.5]])


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (",", ['"1,250.5"', "950.25", '"-12,000"'], [1250.5, 950.25, -12000]),
        (",", ['"1,250"', "950", '"12,34,567"'], [1250, 950, 1234567]),
        ("\t", ["1,250", "950", "2,500,000"], [1250, 950, 2500000]),
        (" ", ["1,250.5", "950", "2,500"], [1250.5, 950, 2500]),
        (";", ["1.250,5", "950", "2.500"], [1250.5, 950, 2500]),
        (";", ["1.250.000", "950", "2.500"], [1250000, 950, 2500]),
        (";", ["1 250,5", "950", "2\u202f500"], [1250.5, 950, 2500]),
        ("\t", ["1 250", "1\u00a0950", "2 500"], [1250, 1950, 2500]),
        (";", ["1'250.5", "950", "2’500"], [1250.5, 950, 2500]),
    ],
)
def test_thousands_separators(read, delimiter, cells, expected):
    content = "".join(f"{first}{delimiter}{cell}\n" for first, cell in zip(["x1", 1, 2, 3], ["f", *cells], strict=True))
    assert_array_equal(read(content)[:, 1], expected)


def test_other_columns_or_an_option_show_what_separates_thousands(read):
    assert_array_equal(read("x1;f\n0,5;1.250\n1;950\n"), [[0.5, 1250], [1, 950]])
    assert_array_equal(read("x1\tf\n1\t1,250\n", decimal="."), [[1, 1250]])


@pytest.mark.parametrize("delimiter", [",", " "])
def test_cells_of_three_digits_are_not_joined(read, delimiter):
    assert_array_equal(read("x1,x2,f\n1,250,300\n2,500,100\n".replace(",", delimiter)), [[1, 250, 300], [2, 500, 100]])


def test_a_damaged_first_run_is_not_taken_for_a_title(read):
    with pytest.raises(dr.DistridgeError, match="Line 1, column 2"):
        read("0.5,err,err\n" + ROWS, "1-2", "3")


def test_compressed_text(tmp_path):
    path = tmp_path / "runs.csv.gz"
    path.write_bytes(gzip.compress(CLEAN.encode()))
    assert_array_equal(dr.read_table(path, "x*", "f").x, VALUES[:, :2])
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(dr.DistridgeError, match="cannot be read"):
        dr.read_table(path, "x*", "f")


@given(
    values=arrays(float, st.tuples(st.integers(1, 12), st.just(3)), elements=st.floats()),
    style=st.sampled_from([(",", "."), (";", ","), ("\t", "."), (" ", "."), ("|", ".")]),
    by_cell=st.booleans(),
)
def test_floats_come_back_exactly(tmp_path_factory, values, style, by_cell):
    path = tmp_path_factory.mktemp("exact") / "runs.txt"
    pd.DataFrame(values, columns=["x1", "x2", "f"]).to_csv(path, sep=style[0], decimal=style[1], na_rep="nan")
    path.write_text(path.read_text() + "# a comment sends the block cell by cell\n" * by_cell)
    runs = dr.read_table(path, "x*", "f")
    assert_array_equal(np.column_stack([runs.x, runs.f]), values)


@pytest.mark.parametrize("labels", [("mean", "low", "high"), ("max", "mean", "mean")])
def test_mean_may_label_a_first_run_or_several(read, labels):
    rows = "".join(f"{label},{row},2,3\n" for row, label in enumerate(labels))
    assert len(read(f"case,x1,x2,f\n{rows}", inputs=["x1", "x2"], outputs="f")) == 3


@pytest.mark.parametrize("column", ["{0};{1}", "{1};{0}"])
def test_unreadable_spaces_between_thousands_name_the_encoding(tmp_path, column):
    path, rows = tmp_path / "runs.csv", [column.format(f"{row}\xa0250", row) for row in range(1, 31)]
    path.write_text("b;a;f\n" + "".join(f"{n},5;{row}\n" for n, row in enumerate(rows)), encoding="cp1252")
    with pytest.raises(dr.DistridgeError, match=r"not UTF-8.*--encoding"):
        dr.read_table(path, "*", "f")
    runs = dr.read_table(path, "*", "f", encoding="cp1252")
    assert max(runs.x[-1, 1], runs.f[-1]) == 30250
