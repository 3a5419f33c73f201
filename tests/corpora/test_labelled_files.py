"""Files as people save them read like clean ones, or get a message that names the cause."""

import csv
import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import toys
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image

from vlgbert import VLGBertError
from vlgbert.classification.labelled_data import LabelledData
from vlgbert.corpora.columns import KNOWN_NAMES
from vlgbert.corpora.examples import Reading, read_examples
from vlgbert.corpora.files import read_lines
from vlgbert.corpora.tables import open_table

ROWS = [
    ("null", "a"),
    ("NA", "b"),
    ("007", "a"),
    ('café, “so” "good"; yes', "b"),
    ("two\nlines here now", "a"),
    ("=1+1", "b"),
]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


def delimited(rows=ROWS, header=("text", "label"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows] if header else rows)
    return text.getvalue()


def read(path, **reading):
    return read_examples(open_table(path, KNOWN_NAMES), Reading(**reading))


def written(tmp_path, content, name="data.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


SAVED = {
    "clean.csv": delimited(),
    "semicolons.csv": delimited(delimiter=";"),
    "hint.csv": "sep=;\n" + delimited(delimiter=";"),
    "tabs.tsv": delimited(delimiter="\t"),
    "bom.csv": delimited().encode("utf-8-sig"),
    "unicode.csv": delimited(delimiter="\t").encode("utf-16"),
    "windows.csv": delimited().replace("\n", "\r\n").encode("cp1252"),
    "title.csv": "Support tickets, March\n\n" + delimited(),
    "padded-title.csv": "Tickets,\n,\n" + delimited(),
    "empty-rows.csv": delimited([ROWS[0], (), ("", ""), *ROWS[1:], ("", "")]),
    "trailing-commas.csv": delimited([(*row, "") for row in ROWS]),
    "two-exports.csv": delimited(ROWS[:3]) + "\ufeff" + delimited(ROWS[3:]),
    "index.csv": delimited([(index, *row) for index, row in enumerate(ROWS)], ("", " Text", "LABEL ")),
    "zipped.csv.gz": gzip.compress(delimited().encode()),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "list.json": json.dumps(RECORDS, indent=1),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps(
        {name: dict(enumerate(record[name] for record in RECORDS)) for name in ("text", "label")}
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_saved_forms_read_alike(tmp_path, name):
    examples = read(written(tmp_path, SAVED[name], name))
    assert list(zip(examples.texts, examples.labels, strict=True)) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_the_first_accent_may_come_late(tmp_path, encoding, newline):
    lines = ["plain"] * 40_000 + ["£5 for a “café”"] * 20_000
    path = written(tmp_path, newline.join(lines).encode(encoding), "a.txt")
    assert [line.removesuffix("\n") for line in read_lines(path)] == lines


def test_a_late_change_of_encoding_is_named(tmp_path):
    with pytest.raises(VLGBertError, match="line 50001: this is not text in one encoding"):
        list(read_lines(written(tmp_path, "café\n".encode() * 50_000 + "café\n".encode("cp1252"))))


def test_parquet_and_workbooks(tmp_path):
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    workbook = openpyxl.Workbook()
    for row in [("Tickets",), (), ("text", "label"), *ROWS]:
        workbook.active.append(row)
    workbook.create_sheet("Empty")
    workbook.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.parquet").texts == read(tmp_path / "a.xlsx").texts == [text for text, _ in ROWS]
    workbook["Empty"].append(["a note"])
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(VLGBertError, match="several sheets.*--sheet"):
        read(tmp_path / "a.xlsx")
    assert len(open_table(tmp_path / "a.xlsx", KNOWN_NAMES, sheet="Sheet").sample) == len(ROWS)


@given(
    st.lists(st.text("ab ,;|\t\"\n'é", min_size=1).map(lambda text: f"x{text}x"), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
)
def test_any_texts_survive_any_delimiter(tmp_path_factory, texts, delimiter):
    # A quoted text whose lines are each a whole row cannot be told from rows with a bare quote.
    assume(delimiter != "\t" or not any("\t" in text and "\n" in text for text in texts))
    content = delimited([(text, "a") for text in texts], delimiter=delimiter)
    assert read(written(tmp_path_factory.mktemp("property"), content)).texts == texts


def test_bare_quotes_in_tab_separated_text(tmp_path):
    examples = read(written(tmp_path, 'text\tlabel\n"Stop" he said\ta\n"open quote\tb\n', "a.tsv"))
    assert examples.texts == ['"Stop" he said', '"open quote']


def test_a_headerless_file_keeps_its_first_row_and_takes_names_from_beside_it(tmp_path):
    (tmp_path / "classes.txt").write_text("World\nSports\n")
    rows = [(1 + index % 2, f"a title number {index}", f"the body of story {index}") for index in range(4)]
    examples = read(written(tmp_path, delimited(rows, None)))
    assert (examples.texts[0], examples.labels) == ("a title number 0 the body of story 0", ["World", "Sports"] * 2)


def test_a_first_row_whose_label_is_a_column_name_is_no_header(tmp_path):
    rows = [
        ("I liked it a lot", "review"),
        ("Please call me back", "message"),
        ("Not bad at all", "review"),
        ("See you at noon", "message"),
    ]
    assert len(read(written(tmp_path, delimited(rows, None)))) == 4


def test_ag_news_as_published_equals_the_clean_file(public_data):
    original, clean = read(public_data / "ag_news/original/test.csv"), read(public_data / "ag_news/test.csv")
    assert len(original) == 7600
    assert original.labels == clean.labels
    assert [text.split() for text in original.texts] == [text.split() for text in clean.texts]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n", "holds no rows"),
        ("a.csv", 'text,label\nfine,a\n"open,b\nmore,a\n', "line 3: a quote"),
        ("a.csv", "text,label\nfine,a\nalso,b\nyes, and no,b\n", "line 4: 3 cells under 2"),
        ("a.csv", "question,answer,label\nwhy is that,it just is,a\nwho is he,he is me,b\n", "--text_column"),
        ("a.csv", "text,topic,sentiment\nfine,a,b\n", "--label_column"),
        ("a.csv", "text,label\n" + "x" * 1_000_100 + ",a\n", "line 2: over the limit"),
        ("a.csv", b"text,label\n\x00\x01", "not text"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "line 2: not JSON"),
        ("a.csv", "text,label\na,$1.50\nb,$2.25\n", "line 2: the target '.1.50' is not a plain number"),
        ("a.csv", 'text,label\na,"0,5"\nb,"1,234"\n', "line 3: the target '1,234'"),
        ("a.jsonl", '{"text": ["a"], "label": 1}\n', "line 1: 'text' holds a list"),
        ("a.xlsx", "text,label", "not a readable workbook"),
        ("a.parquet", "text,label", "not a readable Parquet"),
        ("a.csv.gz", gzip.compress(b"text,label\n" * 99)[:30], "Cannot read"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, message):
    with pytest.raises(VLGBertError, match=message):
        read(written(tmp_path, content, name))


def splits_of(tmp_path, rows, test_rows=None, **flags):
    test_file = test_rows and toys.write_csv(tmp_path / "test.csv", test_rows)
    return LabelledData(toys.write_csv(tmp_path / "train.csv", rows), test_file=test_file, **flags).load(
        None, 0, may_fold=False
    )


def numbered(labels):
    return [(f"text number {index}", label) for index, label in enumerate(labels)]


def test_spellings_of_a_label_are_one_class(tmp_path):
    schema = splits_of(
        tmp_path, numbered(["1", "1.0", " 1", "Sports", "sports. ", "Sports", "10", "10", "2", "2"])
    ).train.schema
    assert (schema.classes, schema.id_of("SPORTS")) == (("1", "2", "10", "Sports"), 3)


def test_doubtful_rows_are_reported(tmp_path, capsys):
    rows = [*numbered(["a", "b"] * 5 + ["", "-1", "lone"]), ("", "a")]
    splits = splits_of(tmp_path, rows, [("Text  number 0", "a"), ("other", "new")])
    told = capsys.readouterr().err
    for report in (
        "2 row(s) have a missing or hidden",
        "lines 12, 13",
        "1 row(s) have no text",
        "one row",
        "unseen",
        "1 of 2 texts also",
    ):
        assert report in told
    assert "lone" in splits.train.labels and len(splits.train) + len(splits.validation) == 11


def test_one_class_is_refused(tmp_path):
    with pytest.raises(VLGBertError, match="only one class"):
        splits_of(tmp_path, numbered("aaAa"))


def test_minus_one_is_a_class_on_a_scale_around_zero(tmp_path):
    assert splits_of(tmp_path, numbered([-1, 0, 1] * 4)).train.schema.classes == ("-1", "0", "1")
    assert splits_of(tmp_path, numbered([-1, 0, 1] * 4), minus_one="hidden").train.schema.classes == ("0", "1")


@pytest.mark.parametrize(
    ("cells", "flags", "expected"),
    [
        (["['a', 'b']", "[]"], {}, [["a", "b"], []]),
        (["a; b", "b"], {"label_separator": ";"}, [["a", "b"], ["b"]]),
        (["0,5", "-1", "2.25"], {}, [0.5, -1, 2.25]),
        (["1,250.5", "1.250,5", "1 250 000,5"], {}, [1250.5, 1250.5, 1250000.5]),
        (["1", "2"], {"problem_type": "regression"}, [1, 2]),
    ],
)
def test_sets_and_numbers(tmp_path, cells, flags, expected):
    assert read(written(tmp_path, delimited(numbered(cells))), **flags).labels == expected


def test_columns_of_ticks_and_pairs(tmp_path):
    path = written(tmp_path, "first,second,x,y\nhere,there,1,0\nnow,then,1.0,TRUE\n")
    examples = read(path, text_column=["first", "2"], label_column=["x", "y"], text_pair=True)
    assert (examples.texts, examples.labels) == ([("here", "there"), ("now", "then")], [["x"], ["x", "y"]])


def test_validation_is_stratified_and_keeps_copies_together(tmp_path):
    rows = numbered(["a"] * 80 + ["b"] * 20)
    splits = splits_of(tmp_path, rows + [(text.upper(), label) for text, label in rows])
    assert (splits.validation.labels.count("a"), splits.validation.labels.count("b")) == (16, 4)
    assert not {text.lower() for text in splits.train.texts} & {text.lower() for text in splits.validation.texts}


def test_a_spreadsheet_s_total_is_no_regression_target(tmp_path, capsys):
    rows = [("total", 1.5), ("fine", 2.5), ("Total:", 4), ("Average", "#DIV/0!")]
    examples = read(toys.write_csv(tmp_path / "a.csv", rows))
    assert (examples.texts, examples.labels) == (["total", "fine"], [1.5, 2.5])
    assert "2 row(s) look like a spreadsheet's total, and are left out (lines 4, 5)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ("<html><head><style>p {margin: 0}</style></head><body><p>It&#39;s late</p></body></html>", "It's late"),
        ('<div dir="ltr">It is <b>late</b><span style="display:none">hidden</span></div>', "It is late"),
        ("Hi,<br>it is late &amp; wet", "Hi,\nit is late & wet"),
        ('See <a href="https://example.com">this</a>', "See this"),
        ("Is a <b and c> d? Write to <ann@example.com>", None),
        ("The <br> tag does nothing", None),
    ],
)
def test_html_is_read_as_its_visible_text(tmp_path, cell, text):
    assert read(written(tmp_path, delimited([(cell, "a")]))).texts == [text or cell]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1251", "Посылка так и не пришла"), ("cp1250", "Przesyłka nie dotarła"), ("cp932", "荷物がまだ届きません")],
)
def test_other_windows_code_pages(tmp_path, encoding, text):
    assert read(written(tmp_path, delimited([(text, "a")] * 3).encode(encoding))).texts == [text] * 3


@pytest.mark.parametrize("name", ["a.png", "a.csv", "a.jsonl", "a", "a.svg"])
def test_a_picture_is_no_table(tmp_path, name):
    Image.new("RGB", (40, 40), "red").save(tmp_path / name, "PNG")
    if name.endswith(".svg"):
        (tmp_path / name).write_text('<svg xmlns="http://www.w3.org/2000/svg">\n<rect/>\n</svg>\n')
    with pytest.raises(VLGBertError, match="holds a picture"):
        open_table(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("a.csv", 'Tickets\n\ntext,label\n"two\nlines",a\nno label,\nlast,b\n', [4, 7]),
        ("a.jsonl", '{"text": "one", "label": "a"}\n\n{"text": "two"}\n{"text": "last", "label": "b"}\n', [1, 4]),
        ("a.json", '[\n{"text": "{one", "label": "a"},\n{\n"text": "two"\n},\n{"text": "last", "label": "b"}]', [2, 6]),
    ],
)
def test_a_row_knows_the_line_that_an_editor_shows(tmp_path, name, content, lines):
    examples = read(written(tmp_path, content, name))
    assert (examples.rows, examples.lines, examples.select([1]).lines) == ([1, 3], lines, lines[1:])
