"""From texts without labels to classes, and to the rows worth labelling."""

import json
from collections import Counter

import numpy as np
import pytest
import toys

import vlgbert
from vlgbert.cli.main import main
from vlgbert.labelling.clusters import cluster_count, directions
from vlgbert.labelling.suggest import TYPICAL, UNCERTAIN, margins, spread_out

ROWS = toys.unseen_rows(90)
TEXTS, LABEL_OF = [text for text, _ in ROWS], dict(ROWS)


def blobs(sizes):
    groups = np.repeat(range(len(sizes)), sizes)
    return 3 + np.eye(20)[groups] + 0.05 * np.random.default_rng(0).normal(size=(len(groups), 20)), groups


def test_the_number_of_planted_clusters_is_found():
    assert cluster_count(directions(blobs([30, 20, 20, 10, 10])[0]), seed=0) == 5


def test_chosen_rows_cover_every_group_the_largest_first():
    embeddings, groups = blobs([12, 25, 18])
    assert groups[spread_out(embeddings, 3, seed=0)].tolist() == [1, 2, 0]


def test_margins_by_hand():
    logits = np.array([[3.0, -1, 2.5], [-0.2, 4, -3]])
    assert margins(logits, True) == pytest.approx([0.5, 4.2]) and margins(logits, False) == pytest.approx([1, 0.2])


@pytest.mark.parametrize("name", ["classes.csv", "classes.jsonl", "classes.xlsx"])
def test_discovered_classes_are_a_classes_file(classifier, tmp_path, name):
    classes = vlgbert.discover(TEXTS + TEXTS[:9], count=3, model_name_or_path=classifier, output_file=tmp_path / name)
    assert [proposed["size"] for proposed in classes] == [30, 30, 30]
    for proposed in classes:
        (label,) = {LABEL_OF[text] for text in proposed["examples"]}
        assert set(proposed["name"].split()) <= set(toys.NOUNS[label])
    vlgbert.finetune(tmp_path / "start", model_name_or_path=classifier, classes_file=tmp_path / name, train_file=TEXTS)
    assert set(vlgbert.Predictor(tmp_path / "start").labels) == {proposed["name"] for proposed in classes}


def test_a_file_without_labels_points_to_discover(tmp_path, capsys, classifier):
    (tmp_path / "inbox.txt").write_text("\n".join(TEXTS))
    flags = ["--model_name_or_path", str(classifier)]
    assert main(["finetune", "--train_file", str(tmp_path / "inbox.txt"), "--output_dir", str(tmp_path / "a"), *flags])
    assert "vlgbert discover" in capsys.readouterr().err
    assert main(["discover", str(tmp_path / "inbox.txt"), *flags]) == 0
    assert sum(json.loads(line)["size"] for line in capsys.readouterr().out.splitlines()) == 90


@pytest.mark.parametrize(("texts", "count", "cause"), [(["a dog"] * 20, None, "1 different"), (TEXTS, 46, "2 to 45")])
def test_too_few_texts_are_refused(classifier, texts, count, cause):
    with pytest.raises(vlgbert.VLGBertError, match=cause):
        vlgbert.discover(texts, count=count, model_name_or_path=classifier)


def test_suggestions_are_new_unlabelled_and_uncertain(classifier, predictor, tmp_path, capsys):
    learnt, vague = toys.labelled_rows(240)[0][0], "the old do not waits ."
    rows = [*ROWS[:10], (TEXTS[0], ""), (learnt, ""), ("", ""), *((text, "") for text in [*TEXTS[10:], vague, vague])]
    assert main(["suggest", str(classifier), str(toys.write_csv(tmp_path / "a.csv", rows)), "--count", "3"]) == 0
    found = list(map(json.loads, capsys.readouterr().out.splitlines()))
    pool = [*TEXTS[10:], vague]
    least_sure = [pool[index] for index in np.argsort(margins(np.array(list(predictor.logits(pool))), True))[:30]]
    assert len({row["text"] for row in found}) == 3 and {row["reason"] for row in found} == {UNCERTAIN}
    for row in found:
        assert row["text"] in least_sure and row["text"] == rows[row["line"] - 2][0]
        assert row["predicted_label"] == predictor.predict(row["text"])[0]["label"]
    assert len(vlgbert.suggest(classifier, tmp_path / "a.csv", count=500)) == len(pool)


def test_a_model_without_rows_gets_typical_ones(pretrained, tmp_path):
    vlgbert.finetune(tmp_path / "start", model_name_or_path=pretrained, classes=["dog", "banana", "truck"])
    found = vlgbert.suggest(tmp_path / "start", TEXTS, count=12)
    assert Counter(row["reason"] for row in found) == {TYPICAL: 12}
    assert {LABEL_OF[row["text"]] for row in found} == set(toys.NOUNS)
