"""Cells come back as the user had them, and what is written reads back unchanged."""

import csv
import tempfile
from datetime import date, datetime, timedelta

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.comments import Comment
from openpyxl.styles.numbers import BUILTIN_FORMATS

from vlgbert import VLGBertError
from vlgbert.corpora.cells import SheetCell, original_cells
from vlgbert.corpora.tables import open_table
from vlgbert.inference import xlsx_writer
from vlgbert.inference.writers import write_rows

# A value, its number format, and what a sheet shows.
FORMATTED = [
    (timedelta(hours=30, minutes=15), "[h]:mm", "30:15"),
    (21340042, "00000-0000", "02134-0042"),
    (2134, "00000", "02134"),
    (0.256, "0.0%", "25.6%"),
    (-1234.5, "#,##0.00", "-1,234.50"),
    (-1234.5, '"$"#,##0.00', "-$1,234.50"),
    (1234.5, BUILTIN_FORMATS[44], "$1,234.50"),
    (1e300, "0.00", "1e+300"),
    (5551234567, "(000) 000-0000", "(555) 123-4567"),
    (datetime(2031, 3, 4), "dd/mm/yyyy", "04/03/2031"),
    (datetime(2031, 3, 4), "mm-dd-yy", "2031-03-04"),
    (datetime(2031, 3, 4, 15, 5), "d mmm yy h:mm AM/PM", "4 Mar 31 3:05 PM"),
]


def copied(source, path):
    table = open_table(source, ["text"])
    write_rows((original_cells(row) for _, row in table.rows), path, table.columns, list(table.headings.values()))
    return path


def csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text", "value"])
    for line, (value, number_format, _) in enumerate(FORMATTED, start=2):
        book.active.append([f"this is the ticket on line {line}", value])
        book.active.cell(line, 2).number_format = number_format
    book.active["A2"].hyperlink = "https://example.com/1?a=b#c"
    book.active["A3"].comment = Comment("ask Kim", "Ann")
    book.save(tmp_path / "a.xlsx")
    return tmp_path / "a.xlsx"


def test_a_workbook_keeps_links_notes_durations_and_formats(workbook, tmp_path):
    sheet = openpyxl.load_workbook(copied(workbook, tmp_path / "out.xlsx")).active
    assert [(cell.value, cell.number_format) for cell in sheet["B"][1:]] == [row[:2] for row in FORMATTED]
    assert sheet["A2"].hyperlink.target == "https://example.com/1?a=b#c"
    assert (sheet["A3"].comment.text, sheet["A3"].comment.author) == ("ask Kim", "Ann")


def test_a_csv_file_gets_what_the_sheet_showed(workbook, tmp_path):
    assert [row[1] for row in csv_rows(copied(workbook, tmp_path / "out.csv"))[1:]] == [row[2] for row in FORMATTED]


def test_repeated_and_empty_names_and_side_notes_keep_their_columns(tmp_path):
    (tmp_path / "a.csv").write_text("text,Labels,Labels,\nit broke,web,vip,\nit is late,web,,ask Kim\n")
    assert csv_rows(copied(tmp_path / "a.csv", tmp_path / "out.csv")) == csv_rows(tmp_path / "a.csv")


def test_formulas_are_guarded_and_numbers_are_not(tmp_path):
    plain = ["+", "-", "--", "-1,234.50", "-5%", "-1e-05", "-$20", "+44 20 7946 0958", "+1 (555) 010-9999 x12"]
    formulas = ["=1+1", "+SUM(A1)", "-A1", "-2+3+cmd|' /C calc'!A0", "@SUM(1)", " =1", "\t=1"]
    write_rows(({"text": text} for text in plain + formulas), tmp_path / "a.csv", ["text"])
    assert [text for (text,) in csv_rows(tmp_path / "a.csv")[1:]] == plain + [f"'{text}" for text in formulas]


@given(
    st.lists(st.text("'=+-@1a_x0D ,\"\n\x07😀", max_size=8) | st.just("_x000D_"), min_size=1, max_size=4),
    st.sampled_from([".csv", ".tsv", ".xlsx", ".jsonl"]),
)
def test_what_is_written_reads_back_unchanged(tmp_path_factory, texts, kind):
    rows = [{"id": "k", "text": text} for text in texts]
    write_rows(rows, path := tmp_path_factory.mktemp("trip") / f"a{kind}", ["id", "text"])
    assert open_table(path, ["text"]).sample == rows


@pytest.mark.parametrize(
    "row", [{"text": "😀" * 16_384}, dict.fromkeys(map(str, range(16_385)), 1)], ids=["cell", "row"]
)
def test_what_a_sheet_cannot_hold_is_refused_not_cut(tmp_path, row):
    with pytest.raises(VLGBertError, match="line [12]: a (cell|sheet) holds .* Write CSV"):
        write_rows([row], tmp_path / "a.xlsx", list(row))
    assert not list(tmp_path.iterdir())


def test_an_early_date_becomes_text_and_links_over_the_limit_are_told(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(xlsx_writer, "_MAX_LINKS", 1)
    link = SheetCell("here", link="https://example.com")
    write_rows([{"born": date(1815, 12, 10), "a": link, "b": link}], tmp_path / "a.xlsx", ["born", "a", "b"])
    born, first, second = openpyxl.load_workbook(tmp_path / "a.xlsx").active[2]
    assert (born.value, bool(first.hyperlink), second.hyperlink) == ("1815-12-10", True, None)
    assert "a sheet holds 1 links" in capsys.readouterr().err


def test_a_workbook_s_scratch_files_lie_beside_it(tmp_path, monkeypatch):
    (system := tmp_path / "system").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(system))

    def rows():
        yield {"text": "a secret"}
        assert not list(system.iterdir()) and list(tmp_path.glob(".partial-*/*"))

    write_rows(rows(), tmp_path / "a.xlsx", ["text"])
    assert {path.name for path in tmp_path.rglob("*")} == {"system", "a.xlsx"}
