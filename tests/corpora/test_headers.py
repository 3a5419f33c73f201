"""A header is found where there is one, and no value in a data cell changes which rows come out."""

import csv

import openpyxl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from vlgbert import VLGBertError
from vlgbert.corpora.cells import TEXT_NAMES, TITLE_NAMES
from vlgbert.corpora.columns import KNOWN_NAMES
from vlgbert.corpora.examples import Reading, read_examples
from vlgbert.corpora.tables import open_table

TEAMS = ["billing", "delivery", "login"]
WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
ROWS = [[f"my order of {word} boxes is late", TEAMS[index % 3]] for index, word in enumerate(WORDS)]
TEXTS = [[text] for text, _ in ROWS]
KEYED = [[f"HD-{index}", *row] for index, row in enumerate(ROWS)]
UNLABELLED = [[text, ""] for text, _ in ROWS]
RATED = [[text, str(index % 3)] for index, (text, _) in enumerate(ROWS)]
TICKED = [[text, "Billing" * (team == "billing"), "Login" * (team == "login")] for text, team in ROWS]
DEVICES = [
    [str(900 + index), *row, "Phone" * (index % 2), "Tablet" * (1 - index % 2)] for index, row in enumerate(ROWS)
]
QUESTIONS = ["What went wrong?", "Which team?"]

# The rows above the data, the place of the header among them, and the data.
TABLES = {
    "usual names": ([["text", "label"]], 0, ROWS),
    "other names": ([["Ticket", "Request", "Channel"]], 0, KEYED),
    "two other names": ([["Request", "Channel"]], 0, ROWS),
    "a long question": ([["What is the main thing that we could do better?", "Team"]], 0, ROWS),
    "a long statement": ([["Please describe the problem that you had", "Category"]], 0, ROWS),
    "two long names": ([["Please describe the problem", "The team that should handle it"]], 0, ROWS),
    "a year": ([["Remark", "2024"]], 0, RATED),
    "pandas' numbers": ([["0", "1"]], 0, RATED),
    "pandas' index": ([["", "Request", "Team"]], 0, KEYED),
    "one column": ([["text"]], 0, TEXTS),
    "one column under a title": ([["My tickets"], [], ["text"]], 2, TEXTS),
    "one column under a comment": ([["# Exported: 2031-03-01"], ["text"]], 1, TEXTS),
    "an unnamed column": ([["id", "text", ""]], 0, KEYED),
    "tick boxes": ([["Remark", "Billing", "Login"]], 0, TICKED),
    "a title": ([["Summary"], ["Request", "Team"]], 1, ROWS),
    "a title as wide as the table": ([["Report", "Tickets"], ["Exported", "2031-03-01"], ["text", "label"]], 2, ROWS),
    "a title and a gap": ([["Support tickets", " March"], [], ["text", "label"]], 2, ROWS),
    "a title over an empty column": ([["Tickets", ""], ["", ""], ["Request", "Team"]], 2, UNLABELLED),
    "Qualtrics": ([["Q1", "Q2"], QUESTIONS, ['{"ImportId":"QID1"}', '{"ImportId":"QID2"}']], 0, ROWS),
    "Qualtrics without ids": ([["ResponseId", "Q1", "Q2"], ["Response ID", *QUESTIONS]], 0, KEYED),
    "Qualtrics' legacy format": ([["V1", "Q1", "Q2"], ["ResponseID", "Your remark", "Team"]], 0, KEYED),
    "SurveyMonkey": (
        [["Respondent ID", *QUESTIONS, "Device", ""], ["", "Open-Ended Response", "Response", "Phone", "Tablet"]],
        0,
        DEVICES,
    ),
    "no header": ([], None, ROWS),
    "no header, with keys": ([], None, KEYED),
    "no header, one column": ([], None, TEXTS),
}
NAMES = [*KNOWN_NAMES, "Tweet", "Request", "Channel", "Team", "id", "2024", "Response", "Open-Ended Response"]
VALUES = st.sampled_from([*NAMES, "", "7", "Why?", "Parcel lost", "Hello, it broke", "a;b", "#REF!"]) | st.text(
    "ab 1,;|\"\n'é?", max_size=12
)


def saved(path, rows):
    if path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(path)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
    return path


def cells(table):
    return [list(row.values()) for _, row in table.rows]


@pytest.mark.parametrize("kind", [".csv", ".xlsx"])
@pytest.mark.parametrize("name", TABLES)
def test_the_header_and_each_row_s_line_are_found(tmp_path, name, kind):
    above, place, rows = TABLES[name]
    table = open_table(saved(tmp_path / f"a{kind}", above + rows), KNOWN_NAMES)
    assert list(table.headings.values()) == ([] if place is None else above[place])
    assert [(line, list(row.values())) for line, row in table.rows] == list(enumerate(rows, start=len(above) + 1))


@pytest.mark.parametrize("name", TABLES)
@settings(max_examples=40)
@given(row=st.sampled_from([0, 0, 1, 2, 7]), column=st.integers(0, 4), value=VALUES)
def test_no_value_in_a_data_cell_changes_which_rows_come_out(tmp_path_factory, name, row, column, value):
    above, place, rows = TABLES[name]
    rows = [list(original) for original in rows]
    rows[row][column % len(rows[row])] = value
    assume(any(cell.strip() for cell in rows[row]) and rows[row] != ["Open-Ended Response"])
    may_be_a_header = place is None and row == 0
    # These first rows are headers by any reading: a lone "text", or a long name beside "label", a year or a question.
    is_text_name = value.lower() in TEXT_NAMES + TITLE_NAMES
    is_name = value.lower() in (*KNOWN_NAMES, "id", "2024") or value.strip().endswith("?") or len(value.split()) > 3
    assume(not (may_be_a_header and len(rows[0]) < 3 and is_name and (len(rows[0]) == 1 or not is_text_name)))
    try:
        table = open_table(saved(tmp_path_factory.mktemp("cell") / "a.csv", above + rows), KNOWN_NAMES)
    except VLGBertError as error:
        repeats_a_name = place is not None and value.lower() in map(str.lower, above[place])
        assert (may_be_a_header or repeats_a_name) and "--header" in str(error)
    else:
        assert len(cells(table)) == len(rows)


@given(
    st.lists(st.lists(VALUES, min_size=2, max_size=2), min_size=1, max_size=6),
    st.sampled_from([(["text", "label"], {}), (["My own name", "7"], {"named": ["my own name"]})]),
)
def test_under_a_usual_or_a_named_header_any_rows_are_data(tmp_path_factory, rows, header):
    names, options = header
    rows = [row for row in rows if "".join(row).strip() and row != names and "Open-Ended Response" not in row]
    table = open_table(saved(tmp_path_factory.mktemp("rows") / "a.csv", [names, *rows]), KNOWN_NAMES, **options)
    assert cells(table) == rows


@pytest.mark.parametrize(
    ("first", "rows"),
    [(["Feedback"], TEXTS), (["What could we do better?"], TEXTS), (["Please describe the problem", "Team"], ROWS)],
)
def test_a_row_that_could_be_either_is_refused_until_the_user_says(tmp_path, first, rows):
    path = saved(tmp_path / "a.csv", [first, *rows])
    with pytest.raises(VLGBertError, match="line 1: .* --header true or --header false"):
        open_table(path, KNOWN_NAMES)
    assert cells(open_table(path, header=True)) == cells(open_table(path, named=first[:1])) == rows
    assert cells(open_table(path, header=False)) == [first, *rows]


def test_a_header_under_a_full_row_of_group_names_is_pointed_out(tmp_path, capsys):
    open_table(saved(tmp_path / "a.csv", [["Request", "Team"], *ROWS]), KNOWN_NAMES)
    assert "looks like a header" not in capsys.readouterr().err
    path = saved(tmp_path / "a.csv", [["Details", "Values"], ["Request", "Team"], *ROWS])
    open_table(path, KNOWN_NAMES)
    assert "line 2, ['Request', 'Team'], is read as data, but looks like a header" in capsys.readouterr().err
    assert cells(open_table(path, KNOWN_NAMES, named=["Request"])) == ROWS


def test_a_value_given_for_a_column_s_name_drops_no_row(tmp_path):
    table = open_table(saved(tmp_path / "a.csv", [["Request", "Channel"], *ROWS]), named=["login"])
    with pytest.raises(VLGBertError, match="no single column 'login'.*Request"):
        table.column("login")


def test_a_row_with_a_side_note_and_no_id_is_no_second_header(tmp_path):
    rows = [["", "Parcel lost", "ask Kim"], *([key, text, ""] for key, text, _ in KEYED)]
    assert cells(open_table(saved(tmp_path / "a.csv", [["id", "text", ""], *rows]), KNOWN_NAMES)) == rows


def test_unquoted_commas_in_a_few_texts_of_one_column(tmp_path):
    (tmp_path / "a.csv").write_text("Hello, my order is late\nit broke\nI paid 1,200 for it\nso slow\nno reply\n")
    assert cells(open_table(tmp_path / "a.csv"))[::2] == [
        ["Hello, my order is late"],
        ["I paid 1,200 for it"],
        ["no reply"],
    ]


def test_jira_s_repeated_columns_are_a_row_s_labels_and_its_summary_joins_its_description(tmp_path):
    rows = [[text, "see the log", team, "vip" * (team == "login"), "ann", "bo"] for text, team in ROWS]
    header = ["Summary", "Description", "Labels", "Labels", "Comment", "Comment"]
    examples = read_examples(open_table(saved(tmp_path / "a.csv", [header, *rows]), KNOWN_NAMES), Reading())
    assert examples.texts[0] == "my order of one boxes is late see the log"
    assert examples.labels[:3] == [["billing"], ["delivery"], ["login", "vip"]]
