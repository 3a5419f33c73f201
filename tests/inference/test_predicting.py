import csv
import itertools
import json
import re

import conllu
import openpyxl
import pandas
import pytest
import toys
from transformers import AutoModelForSequenceClassification, AutoTokenizer, BertConfig, RobertaConfig
from udtools import Validator

import vlgbert
from vlgbert.cli.main import main
from vlgbert.corpora.files import CHUNK_SIZE
from vlgbert.corpora.tables import open_table
from vlgbert.probing.encoder import Encoder
from vlgbert.trees_vlgbert import find_cycle

TEXTS = ["the old red big banana falls .", "", "=1+1", "the dog sleeps .", "007"]


def test_each_row_gets_its_line_in_order(predictor, tmp_path, capsys):
    vlgbert.predict(predictor, toys.write_csv(tmp_path / "a.csv", zip(TEXTS), ["text"]))
    printed = capsys.readouterr()
    alone = [predictor.predict(text)[0] for text in TEXTS]
    assert list(map(json.loads, printed.out.splitlines())) == [
        {**row, "score": pytest.approx(row["score"], abs=1e-4)} for row in alone
    ]
    assert (alone[0]["label"], alone[3]["label"]) == (
        "food",
        "animal",
    ) and "1 of 5 rows (20%) have no label" in printed.err


def test_standard_input_through_the_real_command(classifier):
    done = toys.run(
        "-m", "vlgbert.cli", "predict", classifier, stdin="the dog sleeps .\n\n" + "the truck waits . " * 50
    )
    labels = [json.loads(line)["label"] for line in done.stdout.splitlines()]
    assert labels == ["animal", None, "tool"]


def test_spreadsheets_keep_columns_and_text_stays_text(predictor, tmp_path):
    source = toys.write_csv(tmp_path / "a.csv", [(text, "-5") for text in TEXTS])
    for name in ("out.csv", "out.xlsx"):
        vlgbert.predict(predictor, source, output_file=tmp_path / name, keep_columns=True, top_k=2)
    header, *rows = csv.reader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines())
    assert header == ["text", "input_label", "label", "score", "label_1", "score_1", "label_2", "score_2", "reason"]
    assert [row[:2] for row in rows[2:]] == [["'=1+1", "-5"], ["the dog sleeps .", "-5"], ["007", "-5"]]
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [(sheet[cell].value, sheet[cell].data_type) for cell in ("A4", "A6")] == [("=1+1", "s"), ("007", "s")]
    with pytest.raises(vlgbert.VLGBertError, match="--overwrite"):
        vlgbert.predict(predictor, source, output_file=tmp_path / "out.csv")


def test_a_late_fault_leaves_no_half_written_file(predictor, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "dog"}\n' * 2 * CHUNK_SIZE + "{")
    with pytest.raises(vlgbert.VLGBertError, match=f"line {2 * CHUNK_SIZE + 1}"):
        vlgbert.predict(predictor, tmp_path / "a.jsonl", output_file=tmp_path / "out.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


def test_streaming_reads_one_window_ahead(predictor):
    counter = itertools.count()
    next(predictor.stream("dog" for _ in counter))
    assert next(counter) == CHUNK_SIZE


def test_parsing_raw_text_gives_valid_conllu(predictor, tmp_path, capsys):
    (tmp_path / "a.txt").write_text("The old dog sleeps. The cat can't wait!\n\n😀\n")
    vlgbert.parse(predictor, tmp_path / "a.txt")
    first, second, third = conllu.parse(capsys.readouterr().out)
    assert first.metadata == {"sent_id": "1", "text": "The old dog sleeps.", "scheme": "ud"}
    assert [(word["head"], word["deprel"]) for word in first] == [
        (3, "det"),
        (3, "amod"),
        (4, "nsubj"),
        (0, "root"),
        (4, "punct"),
    ]
    assert [word["form"] for word in second if word["misc"]] == ["ca", "wait"] and third[0]["head"] == 0


def test_parsing_conllu_keeps_its_tokens(predictor, tmp_path, capsys):
    rows = [
        "# sent_id = x",
        "1-2\tthedog" + "\t_" * 8,
        "1\tthe\tTHE\tDET" + "\t_" * 6,
        "2\tNew York" + "\t_" * 7 + "\tA=b",
        "3\t\u200b" + "\t_" * 8,
    ]
    (tmp_path / "a.conllu").write_text("\n".join(rows))
    vlgbert.parse(predictor, tmp_path / "a.conllu")
    (sentence,) = conllu.parse(capsys.readouterr().out)
    assert [word["form"] for word in sentence] == ["thedog", "the", "New York", "\u200b"]
    assert (sentence.metadata["sent_id"], sentence[1]["upos"], sentence[2]["misc"]) == ("x", "DET", {"A": "b"})
    assert [word["deprel"] for word in sentence].count("root") == 1


def test_a_sentence_of_any_length_is_one_tree(predictor):
    with pytest.warns(UserWarning, match="parsed in parts"):
        ((sentence,),) = predictor.parse("the old dog " * 100 + "q" * 90)
    assert len(sentence["heads"]) == 301 and sentence["heads"].count(0) == 1 and not find_cycle(sentence["heads"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "{pretrained}", "a.csv"], "is not a classifier"),
        (["predict", "{classifier}", "absent.csv"], "no such file"),
        (["predict", "{classifier}", "a.csv", "--text_column", "body"], "Its columns are ['text', 'label']"),
        (["predict", ".", "a.csv"], "config.json"),
        (["explain", "{classifier}", "dog", "--label", "cat"], "Its labels are"),
        (["pretrain", "--output_dir", "{pretrained}", "--train_file", "a.csv"], "--overwrite"),
        (["finetune", "--output_dir", "out", "--train_file", "a.csv"], "only one class"),
        (["push", ".", "user/name"], "not a finished result"),
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_status(
    pretrained, classifier, tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(tmp_path)
    toys.write_csv(tmp_path / "a.csv", [("dog", "a"), ("cat", "a")])
    assert main([word.format(pretrained=pretrained, classifier=classifier) for word in arguments]) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ") and message in last


@pytest.mark.parametrize(("config_class", "longest"), [(BertConfig, 20), (RobertaConfig, 18)])
def test_windows_keep_to_the_positions_that_a_model_can_use(bert, tmp_path, config_class, longest):
    config = config_class(vocab_size=len(toys.VOCABULARY), max_position_embeddings=20, **toys.SIZES)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(bert).save_pretrained(tmp_path)  # It states no limit of its own.
    predictor = vlgbert.Predictor(tmp_path)
    long, one_window = predictor.logits(["dog " * 3 * (longest - 2), "dog " * (longest - 2)])
    assert long == pytest.approx(one_window, abs=1e-6)
    assert predictor.tokenizer.model_max_length == Encoder(tmp_path).tokenizer.model_max_length == longest


def test_tables_and_records_are_never_classified_as_their_names(predictor):
    frame = pandas.DataFrame({"text": ["the dog sleeps .", None]})
    for table in (frame, frame.to_dict("list")):
        with pytest.raises(vlgbert.VLGBertError, match=r"table\['text'\]"):
            predictor.predict(table)
    for odd in ({"body": "dog"}, b"dog", ("dog", ["cat"])):
        with pytest.raises(vlgbert.VLGBertError, match="A text is a string"):
            predictor.predict([odd])
    expected = predictor.predict(["the dog sleeps .", ""])
    assert predictor.predict(frame["text"]) == predictor.predict(frame.to_dict("records")) == expected
    assert list(map(len, predictor.parse(["the dog", float("nan"), None]))) == [1, 0, 0]


def test_long_texts_make_short_chunks(predictor, tmp_path):
    counter = itertools.count()
    next(predictor.stream("dog" + " " * 400_000 for _ in counter))
    assert next(counter) == 3
    for name, line in (("a.csv", "dog " * 100_000), ("a.jsonl", json.dumps({"text": "dog " * 100_000}))):
        (tmp_path / name).write_text("\n".join(["text"] * (name == "a.csv") + [line] * 9))
        assert len(open_table(tmp_path / name, ["text"]).sample) == 3


def test_a_workbook_keeps_ids_formats_and_odd_characters(predictor, tmp_path):
    record = {"id": 1234567890123456789, "text": "the dog \ud83d\uffff _x000D_", "gap": float("nan")}
    (tmp_path / "a.jsonl").write_text(json.dumps(record))
    vlgbert.predict(predictor, tmp_path / "a.jsonl", output_file=tmp_path / "a.xlsx", keep_columns=True)
    (row,) = open_table(tmp_path / "a.xlsx", ["text"]).sample
    assert (row["id"], row["text"][:10], row["gap"]) == ("1234567890123456789", "the dog \ufffd\ufffd", "")
    assert "\n" not in row["text"]

    workbook = openpyxl.Workbook()
    for cells in (["text", "zip", "share"], ["the dog", 2134, 0.25]):
        workbook.active.append(cells)
    workbook.active["B2"].number_format, workbook.active["C2"].number_format = "00000", "0%"
    workbook.save(tmp_path / "b.xlsx")
    for name in ("out.xlsx", "out.csv"):
        vlgbert.predict(predictor, tmp_path / "b.xlsx", output_file=tmp_path / name, keep_columns=True)
    kept = openpyxl.load_workbook(tmp_path / "out.xlsx").active["B2:C2"][0]
    assert [(cell.value, cell.number_format) for cell in kept] == [(2134, "00000"), (0.25, "0%")]
    assert "the dog,02134,25%," in (tmp_path / "out.csv").read_text(encoding="utf-8-sig")


@pytest.mark.parametrize("form", ["raw", "tokenized", "conllu"])
def test_parses_pass_level_2_of_the_ud_validator(predictor, tmp_path, form):
    raw = 'The dog can\'t\u200b sleep.It waits\u00a0here \u200b .\nCafe\u0301 \u200e(\u200eold) dog\x07s!  "Fine."\n'
    bare = toys.conllu(toys.sentences(2))
    (tmp_path / "a.txt").write_text(bare if form == "conllu" else raw, encoding="utf-8")
    vlgbert.parse(predictor, tmp_path / "a.txt", output_file=tmp_path / "a.conllu", tokenized=form == "tokenized")
    # A classifier does not tag, and the validator wants a tag on every word.
    tagged = re.sub(r"(?m)^(\d+\t[^\t]*\t_\t)_", r"\1X", (tmp_path / "a.conllu").read_text(encoding="utf-8"))
    (tmp_path / "a.conllu").write_text(tagged, encoding="utf-8")
    state = Validator(lang="ud", level=2, output=None).validate_files([str(tmp_path / "a.conllu")])
    assert state.passed(), list(map(str, state.error_tracker))
