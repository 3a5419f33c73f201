"""Every command reads a file with the same options, and names a row by the line that the user sees."""

import csv
import json

import openpyxl
import pytest
import toys

import vlgbert
from vlgbert.cli.main import main

COMMANDS = ["finetune", "pretrain", "prepare", "predict", "evaluate", "calibrate", "explain", "embed", "parse"]


@pytest.mark.parametrize("command", [*COMMANDS, "export", "match", "lookup", "discover", "suggest"])
def test_each_command_has_the_whole_group(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert {"--format", "--sheet", "--header", "--text_column"} <= set(
        capsys.readouterr().out.replace(",", " ").split()
    )


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["notes"])
    sheet, rows = book.create_sheet("tickets"), toys.unseen_rows(12)
    rows[3] = (rows[3][0], "tool")
    for cells in (["Exported tickets"], [], ["text", "label"], *rows):
        sheet.append(cells)
    book.save(tmp_path / "a.xlsx")
    return str(tmp_path / "a.xlsx")


def test_a_wrong_label_is_named_by_its_row_in_the_sheet(classifier, workbook, tmp_path, capsys):
    assert main(["evaluate", str(classifier), workbook, "--sheet", "tickets", "--html", str(tmp_path / "a.html")]) == 0
    printed = capsys.readouterr()
    assert [(row["row"], row["line"]) for row in json.loads(printed.out)["suspects"]] == [(4, 7)]
    assert "first on lines 7" in printed.err and "line 7<" in (tmp_path / "a.html").read_text()
    assert "line 7: " in str(vlgbert.explain_file(classifier, workbook, sheet="tickets", max_rows=1))
    explained = vlgbert.explain_file(classifier, workbook, sheet="tickets", overview=False, max_rows=2)
    assert [row["line"] for row in explained] == [4, 5]


def test_parse_takes_a_sheet_and_evaluate_a_format(predictor, workbook, tmp_path, capsys):
    vlgbert.parse(predictor, workbook, sheet="tickets")
    assert f"# text = {toys.unseen_rows(1)[0][0][:7]}" in capsys.readouterr().out
    (tmp_path / "a.dump").write_text('{"text": "the dog sleeps . 1", "label": "animal"}\n')
    assert vlgbert.evaluate(predictor, tmp_path / "a.dump", file_format="jsonl")["accuracy"] == 1
    with pytest.raises(vlgbert.VLGBertError, match="--sheet has no effect unless a file is a workbook"):
        vlgbert.evaluate(predictor, tmp_path / "a.dump", sheet="tickets")


def test_a_named_column_settles_the_header_and_the_output_keeps_it(predictor, tmp_path):
    header = ["What would you like to tell us about today", "Labels", "Labels", "", "score"]
    file = toys.write_csv(tmp_path / "a.csv", [(text, "a", "b", "", "1") for text, _ in toys.unseen_rows(3)], header)
    vlgbert.predict(predictor, file, text_column=header[0], keep_columns=True, output_file=tmp_path / "out.csv")
    first, *rows = csv.reader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines())
    assert first == [*header[:4], "input_score", "label", "score", "reason"]
    assert [row[5] for row in rows] == list(toys.NOUNS)


def test_html_gets_one_answer_from_a_file_and_from_python(predictor):
    html = "<html><style>truck hammer guitar {}</style><body><p>the dog sleeps .</p></body></html>"
    assert predictor.predict(html) == predictor.predict("the dog sleeps .")
