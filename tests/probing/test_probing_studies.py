"""The comparison's statistics, and `vlgbert probe` as a whole."""

import json
import shutil

import numpy as np
import pytest
import torch
import toys
import transformers
from scipy import stats

import vlgbert
from vlgbert.probing.comparison import compare, markdown
from vlgbert.probing.edges import EdgeTask
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.measures import Outcome, measure, paired_difference


def test_one_seed_gives_the_paired_t_interval():
    first, second = np.random.default_rng(0).random((2, 50)) < [[0.8], [0.4]]
    found = paired_difference([measure(first)], [measure(second)])
    expected = stats.ttest_rel(first.astype(float), second.astype(float)).confidence_interval()
    assert found["interval"] == pytest.approx(list(expected)) and found["verdict"] == "higher"
    assert paired_difference([measure(first)], [measure(first)])["verdict"] == "no significant difference"


def test_equal_models_with_lucky_seeds_seldom_differ():
    generator = np.random.default_rng(0)

    def runs():
        return [measure(generator.random(1000) < generator.normal(0.7, 0.05)) for _ in range(3)]

    verdicts = [paired_difference(runs(), runs())["verdict"] for _ in range(400)]
    assert 0.92 < verdicts.count("no significant difference") / 400 < 1


def test_the_interval_of_a_ratio_matches_the_bootstrap():
    generator = np.random.default_rng(0)
    possible = generator.integers(1, 30, 400)
    first, second = (generator.binomial(possible, share) for share in (0.8, 0.7))
    drawn = generator.integers(400, size=(4000, 400))
    resampled = (first - second)[drawn].sum(axis=1) / possible[drawn].sum(axis=1)
    found = paired_difference([measure(first, possible)], [measure(second, possible)])
    assert found["interval"] == pytest.approx(np.percentile(resampled, [2.5, 97.5]), abs=0.002)


def test_the_table_has_means_and_deviations_and_keeps_names_as_text():
    runs = [Outcome(measures={"task": measure(hits)}, curves={}) for hits in ([1, 1, 0, 0], [1, 1, 1, 0])]
    page = markdown({**compare({"a|<b>": runs, "c": runs}, [("c", "a|<b>")]), "data": {"task": {"items": 4}}})
    assert r"|  | a\|\<b\> | c |" in page and "| task | 62.5 ± 17.7 | 62.5 ± 17.7 |" in page
    assert "+0.0 [+0.0, +0.0] no significant difference" in page


@pytest.fixture(scope="module")
def treebank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("treebank")
    for name, seed in (("train", 0), ("test", 1)):
        (folder / f"{name}.conllu").write_text(toys.conllu(toys.sentences(40, seed)))
    return folder


def test_the_script_compares_models_and_baselines(bert, pretrained, treebank, tmp_path):
    (tmp_path / "pairs.txt").write_text("dog cat 9\ndog hammer 1\napple lemon 8\nbird truck 2\n")
    (tmp_path / "adjectives.txt").write_text("old\nred\nbig\n")
    (tmp_path / "text.txt").write_text("\n".join(text for text, _ in toys.labelled_rows(200)))
    tasks = [f"dependencies={treebank}", f"similarity={tmp_path / 'pairs.txt'}", f"composition={tmp_path / 'text.txt'}"]
    settings = {
        "adjectives": tmp_path / "adjectives.txt",
        "min_bigram_count": 3,
        "min_adjectives": 3,
        "max_edge_rounds": 1,
    }
    models = ["--model_name_or_path", f"plain={bert}", f"ours={pretrained}", f"ours={bert}", "--seeds", 0, 1]
    done = toys.run(
        toys.ROOT / "run_probing.py",
        *models,
        "--tasks",
        *tasks,
        *toys.as_flags(settings),
        "--output_dir",
        tmp_path / "out",
    )
    results = json.loads((tmp_path / "out/results.json").read_text())
    found = results["scores"]["dependencies"]
    assert list(found) == ["plain", "ours", "random encoder", "majority"] and found["ours"]["mean"] > 0.95
    assert results["differences"]["dependencies"]["majority − plain"]["verdict"] == "lower"
    by_layer = results["curves"]["pairs: correlation by layer"]
    assert list(by_layer["ours"]) == ["0", "1", "2"]
    assert by_layer["ours"]["2"]["by_seed"][1] == by_layer["plain"]["2"]["by_seed"][1]
    assert done.stdout == (tmp_path / "out/results.md").read_text(encoding="utf-8")
    assert {path.name for path in (tmp_path / "out").glob("*.png")} == {
        *("scores.png", "curves.png", "tsne-1.png", "tsne-2.png", "tsne-3.png")
    }


def test_a_killed_study_resumes(bert, treebank, tmp_path, monkeypatch):
    run, seeds, kills = EdgeTask.run, [], [1]

    def counted(task, encoder, seed):
        seeds.append(seed)
        if seed in kills:
            raise KeyboardInterrupt(kills.pop())
        return run(task, encoder, seed)

    def study(name):
        options = {"seeds": [0, 1], "baselines": [], "max_edge_rounds": 1, "device": "cpu"}
        return vlgbert.probe(bert, {"dependencies": treebank}, tmp_path / name, **options)

    monkeypatch.setattr(EdgeTask, "run", counted)
    with pytest.raises(KeyboardInterrupt):
        study("killed")
    assert not (tmp_path / "killed/results.json").exists()
    assert study("killed") == study("whole") and seeds == [0, 1, 1, 0, 1]
    with pytest.raises(vlgbert.VLGBertError, match="--overwrite"):
        study("killed")


def test_features_are_keyed_by_weights_and_data(bert, tmp_path):
    def cached_after(model, text):
        encoder = Encoder(model, cache_dir=tmp_path / "cache")
        encoder.hidden_states(encoder.encode([text]), [[1]])
        return len(list((tmp_path / "cache").glob("[!.]*")))

    copy = shutil.copytree(bert, tmp_path / "copy")
    assert [cached_after(bert, "dog"), cached_after(copy, "dog"), cached_after(copy, "cat")] == [1, 1, 2]
    model = Encoder(copy).model
    model.encoder.layer[0].output.dense.bias.add_(torch.ones(1, device=model.device))
    model.save_pretrained(copy)
    assert cached_after(copy, "dog") == 3


def test_a_stored_part_depends_on_how_texts_are_split_and_not_on_earlier_calls(bert, tmp_path):
    used = Encoder(bert)
    used.encode(["dog"])
    assert used.fingerprint == Encoder(bert).fingerprint
    for change in ({"do_lower_case": False}, {"model_max_length": 9}):
        transformers.AutoTokenizer.from_pretrained(bert, **change).save_pretrained(tmp_path)
        assert Encoder(bert, tokenizer_name=str(tmp_path)).fingerprint != used.fingerprint


def test_a_lookup_table_s_folder_serves_as_a_tokenizer(pretraining, table_folder, tmp_path):
    rows = {"grounding": str(table_folder), "visual_share": 0.25, "visual_weight": 0, "max_steps": 1}
    vlgbert.pretrain(tmp_path, **{**pretraining, **rows})
    own, borrowed = Encoder(tmp_path), Encoder(tmp_path, tokenizer_name=str(table_folder))
    assert borrowed.encode(["a toucan"]) == own.encode(["a toucan"])


def test_a_tokenizer_without_offsets_is_refused_for_words(bert, treebank, tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(toys.VOCABULARY))
    transformers.BertJapaneseTokenizer(tmp_path / "vocab.txt").save_pretrained(tmp_path / "python")
    options = {"tokenizer_name": str(tmp_path / "python"), "baselines": []}
    with pytest.raises(vlgbert.VLGBertError, match="no character offsets"):
        vlgbert.probe(bert, {"dependencies": treebank}, tmp_path / "out", **options)
    assert (
        Encoder(bert, tokenizer_name=options["tokenizer_name"]).encode([("dog", "cat")])[0]["input_ids"]
        == (Encoder(bert).encode([("dog", "cat")])[0]["input_ids"])
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arguments, tmp: arguments.update(tasks={"parsing": tmp}), "Tasks must be among"),
        (lambda arguments, tmp: arguments.update(tasks={"semeval": tmp}), "two splits"),
        (lambda arguments, tmp: arguments.update(tasks={"piqa": tmp / "absent"}), "no such file"),
        (lambda arguments, tmp: arguments.update(models=[arguments["models"], str(tmp)]), "not a model"),
        (lambda arguments, tmp: arguments.update(models={"a": [arguments["models"]] * 2}), "2 checkpoints for 3 seeds"),
        (lambda arguments, tmp: arguments.update(max_train_samples=0), "at least 5"),
        (lambda arguments, tmp: arguments.update(pooling="max"), "cls or mean"),
    ],
)
def test_mistakes_are_reported_before_any_work(bert, treebank, tmp_path, change, message):
    arguments = {"models": bert, "tasks": {"dependencies": treebank}, "output_dir": tmp_path / "out"}
    change(arguments, tmp_path)
    with pytest.raises(vlgbert.VLGBertError, match=message):
        vlgbert.probe(**arguments)
    assert not (tmp_path / "out").exists()
