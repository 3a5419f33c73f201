"""A text that the model cannot read gets no label, and emoji can be read."""

import csv
import json

import pytest
import toys
from transformers import pipeline

import vlgbert
from vlgbert.corpora.language import is_foreign
from vlgbert.inference.predictor import NOT_ENGLISH
from vlgbert.windows_vlgbert import NOTHING_TO_READ

NOTHING = ["", " \n\u200b", None, float("nan"), "😍", "😍 😡!!", ("", "")]
GERMAN = "Mir wurde der Betrag doppelt abgebucht"


def test_nothing_to_read_means_no_label(predictor, exported):
    for each in (predictor, vlgbert.Predictor(exported)):
        assert each.predict(NOTHING) == [{"label": None, "score": None, "reason": NOTHING_TO_READ}] * len(NOTHING)
        assert all(row["label"] for row in each.predict([":)", "dog 😍", ("", "dog")]))
    for explanation in vlgbert.explain_texts(predictor, NOTHING):
        assert (explanation["label"], explanation["reason"]) == (None, NOTHING_TO_READ)
        assert NOTHING_TO_READ in str(explanation) and NOTHING_TO_READ in explanation.to_html()


def test_the_reason_reaches_the_table_and_the_evaluation(predictor, tmp_path):
    file = toys.write_csv(tmp_path / "a.csv", [*toys.unseen_rows(2), ("😍", "food"), (GERMAN, "tool")])
    vlgbert.predict(predictor, file, output_file=tmp_path / "out.csv")
    rows = csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [(row["label"], row["reason"]) for row in rows] == [
        ("animal", ""),
        ("food", ""),
        ("", NOTHING_TO_READ),
        ("", NOT_ENGLISH),
    ]
    result = vlgbert.evaluate(predictor, file, html=tmp_path / "a.html")
    assert [(row["row"], row["reason"]) for row in result["unread_rows"]] == [(3, NOTHING_TO_READ), (4, NOT_ENGLISH)]
    assert (result["accuracy"], result["suspects"]) == (0.5, []) and NOT_ENGLISH in (tmp_path / "a.html").read_text()
    json.dumps(result, allow_nan=False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(
            (text, True)
            for text in (GERMAN, "No puedo entrar en mi cuenta", "Je ne peux pas me connecter", "我忘记了密码")
        ),
        ("Hi team! " + "Посылка так и не пришла, хотя прошло две недели. " * 40 + "Sent from my phone", True),
        *(
            (text, False)
            for text in ("", "ok", "Card lost", "Scala covariance question", "Organic Queso Fresco", "😍😍😍")
        ),
        ("Guten Tag! " + "My parcel has not arrived. " * 3, False),
        ("ERR_4F2A https://example.de/kunden/rechnung?id=77 invoice missing", False),
    ],
)
def test_only_texts_that_are_clearly_in_another_language_count_as_such(text, expected):
    assert is_foreign(text) == expected


def test_emoji_and_languages_in_the_training_file_are_learnt(finetuning, tmp_path):
    moods = {"😍": "good", "👍": "good", "😡": "bad", "👎🏽": "bad"}
    texts = [*(text for text, _ in toys.unseen_rows(15)), GERMAN]
    rows = [(f"{text}{emoji}", label) for text in texts for emoji, label in moods.items()]
    file = toys.write_csv(tmp_path / "a.csv", rows)
    vlgbert.finetune(tmp_path / "out", **{**finetuning, "train_file": str(file), "num_train_epochs": 12})
    predictor, new = vlgbert.Predictor(tmp_path / "out"), [f"the cat waits {emoji}" for emoji in moods]
    ours = predictor.predict(new)
    assert [row["label"] for row in ours] == list(moods.values())
    theirs = pipeline("text-classification", model=str(tmp_path / "out"), trust_remote_code=True)(new)
    assert theirs == [{**row, "score": pytest.approx(row["score"], abs=1e-4)} for row in ours]
    assert all(row["label"] for row in predictor.predict(["😀", GERMAN]))
