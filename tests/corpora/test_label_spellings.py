"""Labels and tables as other programs write them give the right rows, or a refusal that names the cause."""

import csv
import json
import zipfile

import numpy as np
import openpyxl
import pandas
import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st

from vlgbert import VLGBertError
from vlgbert.classification.labelled_data import LabelledData
from vlgbert.corpora.columns import KNOWN_NAMES
from vlgbert.corpora.examples import Reading, read_examples, read_like
from vlgbert.corpora.tables import open_table

NAMES = ["billing", "log in", "refund"]
TEXTS = [f"the text of row {word}" for word in ["one", "two", "three", "four", "five", "six"]]


def read(path, **reading):
    return read_examples(open_table(path, KNOWN_NAMES, needs_labels=True), Reading(**reading))


def labelled(tmp_path, cells, **reading):
    return read(toys.write_csv(tmp_path / "a.csv", zip(TEXTS, cells, strict=False)), **reading)


def save(path, rows):
    frame = pandas.DataFrame(rows, columns=["text", "label"])
    {
        ".csv": lambda: frame.to_csv(path, index=False),
        ".tsv": lambda: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
        ".txt": lambda: frame.to_csv(path, sep=";", quoting=csv.QUOTE_ALL, encoding="cp1252"),
        ".json": lambda: frame.to_json(path),
        ".jsonl": lambda: frame.to_json(path, orient="records", lines=True, force_ascii=False),
        ".parquet": lambda: frame.to_parquet(path),
        ".xlsx": lambda: frame.to_excel(path, index=False),
    }[path.suffix]()
    return path


FORMATS = st.sampled_from([".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".xlsx"])
ANY_TEXTS = st.text("ab ,;|\"\n'é€[", max_size=8).map(lambda text: f"x{text}x")
SET_SPELLINGS = {
    "list": lambda names: names,
    "python": str,
    "json": json.dumps,
    "numpy": lambda names: str(np.array(names)),
    "array": lambda names: repr(np.array(names, dtype=object)),
    "tuple": lambda names: str(tuple(names)),
    "set": lambda names: "{" + ", ".join(map(repr, names)) + "}",
    "r": lambda names: "c(" + ", ".join(map(json.dumps, names)) + ")",
    "postgres": lambda names: "{" + ",".join(names) + "}",
    "bare": lambda names: "[" + ", ".join(names) + "]",
    "cats": lambda names: {name: float(name in names) for name in NAMES},
    "printed cats": lambda names: str({name: name in names for name in NAMES}),
}
HOT_SPELLINGS = [
    list,
    str,
    lambda row: str(np.array(row, float)),
    lambda row: str(list(map(bool, row))),
    lambda row: str(row)[1:-1],
]
SETS = st.lists(st.sets(st.sampled_from(NAMES), min_size=1).map(sorted), max_size=4).map(
    lambda sets: [NAMES[:2], *sets]
)


@given(
    st.lists(
        st.tuples(ANY_TEXTS, st.sampled_from(["a", "b c", "7", "[URGENT]", "(none)", "é"])), min_size=2, max_size=6
    ),
    FORMATS,
)
def test_any_table_survives_any_format(tmp_path_factory, rows, kind):
    examples = read(save(tmp_path_factory.mktemp("rows") / f"a{kind}", rows))
    assert list(zip(examples.texts, examples.labels, strict=True)) == rows


@pytest.mark.parametrize("spelling", SET_SPELLINGS)
@given(sets=SETS, kind=FORMATS)
def test_sets_survive_any_spelling(tmp_path_factory, spelling, sets, kind):
    rows = list(zip(TEXTS, map(SET_SPELLINGS[spelling], sets), strict=False))
    assert read(save(tmp_path_factory.mktemp("sets") / f"a{kind}", rows)).labels == sets


@given(SETS, st.sampled_from(HOT_SPELLINGS), FORMATS)
def test_multi_hot_rows_have_a_label_for_each_position(tmp_path_factory, sets, spell, kind):
    rows = [(text, spell([int(name in labels) for name in NAMES])) for text, labels in zip(TEXTS, sets, strict=False)]
    examples = read(save(tmp_path_factory.mktemp("hot") / f"a{kind}", rows))
    assert examples.labels == [[str(NAMES.index(name)) for name in labels] for labels in sets]
    assert examples.schema.classes == ("0", "1", "2")


@pytest.mark.parametrize(
    ("cells", "flags", "expected"),
    [
        (["1.5E-05", "2e-3"], {}, [1.5e-5, 2e-3]),
        (["1.200", "1.000", "950", "875,5"], {}, [1200, 1000, 950, 875.5]),
        (["1.200", "3", "0.5"], {}, [1.2, 3, 0.5]),
        (["4,5", "5", "3,5", "4"], {}, [4.5, 5, 3.5, 4]),
        (["1", "1,4"], {"label_separator": ","}, [["1"], ["1", "4"]]),
        (["1.1", "1.10"], {"problem_type": "single_label_classification"}, ["1.1", "1.10"]),
        (["['a']", "['b']"], {"problem_type": "single_label_classification"}, ["a", "b"]),
        (["[0, 1]", "[1, 0]"], {"problem_type": "single_label_classification"}, ["1", "0"]),
        (["(0, 10]", "[10, 20)", "(20, 30)"], {}, ["(0, 10]", "[10, 20)", "(20, 30)"]),
    ],
)
def test_numbers_and_look_alikes(tmp_path, cells, flags, expected):
    assert labelled(tmp_path, cells, **flags).labels == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["[[0, 9, 'billing']]"], "line 2: .* spans"),
        (["[{'start': 0, 'label': 'a'}]"], "spans"),
        (["{'name': 'billing'}"], "0 or 1"),
        (["[0.2, 0.8]", "[0.9, 0.1]"], "holds scores"),
        (["[1, 0, 0]", "[0, 1]"], "of one length"),
        (["a", "['a', 'b"], "line 3: .* broken list"),
        (["a", "=IF(A1>0,1,2)"], "uncalculated formula"),
        (["1", "2,5", "1,4"], "--label_separator.*--problem_type"),
        (["1,2,3", "4"], "--label_separator"),
        (["1.1", "1.10", "2.1"], "1.1 and 1.10.*--problem_type"),
        (["1.200", "950"], "fraction, or thousands"),
    ],
)
def test_what_is_no_label_or_could_be_two_things_is_refused(tmp_path, cells, message):
    with pytest.raises(VLGBertError, match=message):
        labelled(tmp_path, cells)


@pytest.mark.parametrize("text", ["['the', 'dog']", "{'text': 'the dog'}", "b'the dog'", '[{"role": "user"}]'])
def test_a_printed_structure_is_no_text(tmp_path, text):
    with pytest.raises(VLGBertError, match="printed structures"):
        read(toys.write_csv(tmp_path / "a.csv", [(text, "a"), (text, "b")]))


TWO = [("my card is lost", "a"), ("the box came late", "b")]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "my card is lost\ta\nthe box came late\tb\n", TWO),
        ("a.txt", "my card is lost,a\nthe box came late,b\n", TWO),
        ("a.txt", "__label__a my card is lost\n__label__b the box came late\n", TWO),
        (
            "a.train",
            "__label__a __label__b my card\n__label__b the box\n",
            [("my card", ["a", "b"]), ("the box", ["b"])],
        ),
        (
            "a.csv",
            "v1,v2,,\na,my card is lost,,\nb,the box came, very, late\n",
            [TWO[0], ("the box came, very, late", "b")],
        ),
        ("a.csv", "my card is lost,a\nthe box came late,b\n", TWO),
        (
            "a.csv",
            "a,Tue Mar 04 09:10 UTC 2031,my card is lost\nb,Wed Mar 05 10:10 UTC 2031,the box came late\n"
            "a,Thu Mar 06 10:10 UTC 2031,it is all gone\n",
            [*TWO, ("it is all gone", "a")],
        ),
        ("a.tsv", 'text\tlabel\n"open one\ta\nclose two"\tb\n', [('"open one', "a"), ('close two"', "b")]),
        (
            "a.tsv",
            "text\tlabel\n" + "x\ta\n" * 600 + '"So" late\tb\n"Open\ta\n',
            [("x", "a")] * 600 + [('"So" late', "b"), ('"Open', "a")],
        ),
        ("a.tsv", 'label\ttext\na\t"two\nlines"\nb\t"say ""so"""\n', [("two\nlines", "a"), ('say "so"', "b")]),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_tables_in_other_shapes(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    examples = read(tmp_path / name, label_column=["1"] if "UTC" in content else None)
    assert list(zip(examples.texts, examples.labels, strict=True)) == expected


def test_a_folder_for_each_class(tmp_path):
    for text, label in TWO:
        (tmp_path / label).mkdir()
        (tmp_path / label / "1.txt").write_text(f"{text}\n")
    examples = read(tmp_path)
    assert list(zip(examples.texts, examples.labels, strict=True)) == TWO


def test_a_nested_export_is_told_to_be_flat(tmp_path):
    (tmp_path / "a.json").write_text(
        json.dumps([{"id": n, "annotations": [{"n": n}], "data": {"text": "a"}} for n in range(4)])
    )
    with pytest.raises(VLGBertError, match="Export the rows flat"):
        read(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("name", "content", "texts", "told"),
    [
        ("a.csv", "text\nHello, it broke\nHi, it is late\n", ["Hello, it broke", "Hi, it is late"], ""),
        ("a.csv", "text\none\n\nthree\n", ["one", "", "three"], ""),
        ("a.txt", "Hello, it broke\nHi, it is late\n", ["Hello, it broke", "Hi, it is late"], "If it is a table"),
        ("a.txt", "text,label\none,a\ntwo,b\n", ["one", "two"], "read as a table"),
    ],
)
def test_texts_alone(tmp_path, capsys, name, content, texts, told):
    (tmp_path / name).write_text(content)
    assert [row["text"] for _, row in open_table(tmp_path / name, KNOWN_NAMES).rows] == texts
    assert told in capsys.readouterr().err


def rewritten(path, change):
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w") as new:
        for name, content in parts.items():
            new.writestr(name, change(content) if name.endswith("sheet1.xml") else content)
    return path


def test_merged_cells_line_breaks_and_empty_formulas_in_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [("text", "label"), ("one_x000D_\ntwo", "a"), ("three", None), ("four", "b"), ("five", '=IF(1,"","x")')]:
        workbook.active.append(row)
    workbook.active.merge_cells("B2:B3")
    workbook.save(tmp_path / "a.xlsx")
    examples = read(rewritten(tmp_path / "a.xlsx", lambda xml: xml.replace(b'<c r="B5">', b'<c r="B5" t="str">')))
    assert (examples.texts, examples.labels) == (["one\ntwo", "three", "four"], ["a", "a", "b"])
    with pytest.raises(VLGBertError, match="not a readable workbook"):
        read(rewritten(tmp_path / "a.xlsx", lambda xml: xml[:-150]))


def test_a_test_file_s_ids_are_not_its_labels(tmp_path):
    train = toys.write_csv(tmp_path / "train.csv", [(f"text number {n}", n % 3) for n in range(30)])
    for header, cells, is_scored in ((("id", "text"), range(3), False), (("gold", "text"), [0, 1, 1], True)):
        test = toys.write_csv(tmp_path / "test.csv", zip(cells, TEXTS, strict=False), header)
        assert bool(LabelledData(train, test_file=test).load(None, 0, may_fold=False).test) == is_scored


def test_the_training_file_settles_numbering_and_decimals_for_all(tmp_path):
    (tmp_path / "classes.txt").write_text("zero\none\ntwo\n")
    for train, test, expected in (
        (["0", "1", "2"], ["1", "2"], ["one", "two"]),
        (["875,5", "1.100"], ["1.200"], [1200]),
    ):
        schema = labelled(tmp_path, train).schema
        other = open_table(toys.write_csv(tmp_path / "b.csv", zip(TEXTS, test, strict=False)), KNOWN_NAMES)
        assert read_like(other, schema).labels == expected


def many(tmp_path, cells, closing=(), **reading):
    rows = [(f"the text of row {index}", cell) for index, cell in enumerate(cells)]
    return read(toys.write_csv(tmp_path / "a.csv", [*rows, *closing]), **reading)


@pytest.mark.parametrize(
    ("several", "one"),
    [
        ("billing#urgent", "billing"),
        ("billing; urgent", "billing"),
        ("billing|urgent", "billing"),
        ("billing\nurgent", "billing"),
        ("#billing #urgent", "#billing"),
        ('{"choices": ["billing", "urgent"]}', "billing"),
    ],
)
def test_joined_labels_are_split_and_blank_cells_stay_unlabelled(tmp_path, several, one):
    examples = many(tmp_path, [several, one, "", " "])
    assert (examples.labels, len(examples.unlabelled)) == ([["billing", "urgent"], ["billing"]], 2)


@pytest.mark.parametrize("mark", [", ", "/", " + ", " & "])
def test_a_mark_that_names_hold_too_is_asked_about(tmp_path, mark):
    cells = [f"billing{mark}urgent", f"login{mark}urgent", "billing", "login"]
    with pytest.raises(VLGBertError, match="--label_separator"):
        many(tmp_path, cells)
    assert many(tmp_path, cells, problem_type="single_label_classification").labels == cells


@pytest.mark.parametrize("cells", [["C#", "C", "C++"], ["Sci/Tech", "World"], ["card", "card/lost", "card/late"]])
def test_names_with_marks_are_classes(tmp_path, cells):
    assert many(tmp_path, cells).labels == cells


def test_fasttext_labels_with_commas_between_them(tmp_path):
    (tmp_path / "a.txt").write_text("__label__a,__label__b my card\n__label__b , the box\n")
    assert read(tmp_path / "a.txt").labels == [["a", "b"], ["b"]]


def test_one_item_lists_are_single_labels(tmp_path):
    assert many(tmp_path, ["['a']", '["b"]', '{"choices": ["a"]}']).labels == ["a", "b", "a"]


@pytest.mark.parametrize("empty", ["[]", "['']", '{"choices": []}'])
def test_empty_lists_are_told_and_many_are_refused(tmp_path, capsys, empty):
    cells = ["['a', 'b']", "['a']"] * 5
    assert many(tmp_path, [*cells, empty]).labels[-1] == []
    assert "1 row(s) name no label" in capsys.readouterr().err
    with pytest.raises(VLGBertError, match="9 of 19 rows .* --empty_labels"):
        many(tmp_path, cells + [empty] * 9)
    for meaning, labelled_rows in (("unlabelled", 10), ("no_class", 19)):
        assert len(many(tmp_path, cells + [empty] * 9, empty_labels=meaning)) == labelled_rows


def test_a_spreadsheet_s_errors_are_missing_labels_and_hashtags_are_not(tmp_path, capsys):
    examples = many(tmp_path, ["#REF!", "#N/A", "#DIV/0!", "#WERT!", "Err:502", "#HELP!", "#fail"])
    assert examples.labels == ["#HELP!", "#fail"]
    assert "5 row(s) have a spreadsheet's error for a label" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("closing", "is_kept"),
    [
        ([("Total", 18)], False),
        ([("Somme des notes", 18), ("Average", 2.25)], False),
        ([("Grand total", "=SUM(B2:B10)")], False),
        ([("Total rubbish", 1)], True),
        ([("Average", 2)], True),
    ],
)
def test_a_total_under_whole_numbers_is_no_class(tmp_path, closing, is_kept):
    examples = many(tmp_path, [1, 2, 3] * 3, closing)
    assert (len(examples), set(examples.labels)) == (9 + is_kept, {"1", "2", "3"})


def test_one_text_under_two_labels_is_told_by_its_lines(tmp_path, capsys):
    many(tmp_path, ["a", "b"], [("The text of  row 0", "b"), ("the text of row 1", "B")])
    assert (
        "2 row(s) have the same text as a row with another label, and are all kept (lines 2, 4)"
        in capsys.readouterr().err
    )


@pytest.mark.parametrize("space", ["\xa0", "\u202f", "'"])
def test_thousands_apart(tmp_path, space):
    assert many(tmp_path, [f"1{space}236,65", "824,40", f"2{space}000"]).labels == [1236.65, 824.4, 2000]
