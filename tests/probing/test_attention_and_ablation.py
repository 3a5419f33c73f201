"""The attention probe against a count by hand, and `ablate` from end to end."""

import json

import numpy as np
import pytest
import torch
import toys

import vlgbert
from vlgbert.classification import cached_encoder
from vlgbert.cli.main import main
from vlgbert.grounding import ground
from vlgbert.pretraining.terms.attention import attention_targets
from vlgbert.probing import ablation
from vlgbert.training.terms import IGNORED


def test_each_token_of_a_word_points_at_its_head_s_first_token():
    # [CLS] prefix a b b c [SEP], and a shorter row. Word b is the root.
    batch = {
        "input_ids": torch.zeros(2, 7),
        "word_positions": torch.tensor([[2, 3, 5], [2, 0, 0]]),
        "heads": torch.tensor([[2, 0, 1], [0, IGNORED, IGNORED]]),
    }
    assert attention_targets(batch).tolist() == [
        [IGNORED, IGNORED, 3, 0, 0, 2, IGNORED],
        [IGNORED] * 2 + [0] + [IGNORED] * 4,
    ]


def test_one_head_learns_the_tree_and_keeps_it(bert, pretrained, classifier, pretraining, tmp_path):
    models = {"backbone": bert, "pretrained": pretrained, "classifier": classifier}
    results = vlgbert.probe(models, {"attention": pretraining["validation_file"]}, tmp_path, baselines=["majority"])
    heads = {name: np.array(scores["all words"]["heads"]) for name, scores in results["attention"].items()}
    layer, head = vlgbert.Predictor(classifier).config.tree_attention
    assert heads["backbone"].max() < 0.4 and min(heads[name][layer, head] for name in list(models)[1:]) > 0.8
    assert results["scores"]["attention"]["pretrained"]["mean"] == pytest.approx(heads["pretrained"].max(), abs=1e-4)
    assert (tmp_path / "attention.png").exists() and "| nsubj | 21 | 100.0 (+1) |" in (
        tmp_path / "results.md"
    ).read_text()

    trees, right = toys.sentences(21, 1), 0
    for tree in trees:
        maps, words = vlgbert.attention_maps(bert, " ".join(tree["words"]), words=True)
        assert words == ["[CLS]", *tree["words"], "[SEP]"] and torch.allclose(maps[1].sum(dim=-1), torch.tensor(1.0))
        right += (maps[1][0, 1].fill_diagonal_(-1)[1:-1, :-1].argmax(dim=1) == torch.tensor(tree["heads"])).sum()
    offsets = [head - number for tree in trees for number, head in enumerate(tree["heads"], 1)]
    assert heads["backbone"][1, 1] == pytest.approx(int(right) / len(offsets), abs=1e-4)
    assert results["scores"]["attention"]["majority"]["mean"] == pytest.approx(offsets.count(1) / len(offsets))


def test_an_explanation_shows_that_head_s_attention(predictor):
    text = "the shiny dog sleeps ."
    layer, head = predictor.config.tree_attention
    stock = vlgbert.attention_maps(predictor, text, words=True)[0][layer][0, head, 1:-1, :-1]
    (explanation,) = vlgbert.explain_texts(predictor, text)
    assert np.allclose(explanation["attention"], stock, atol=1e-3) and "The attention head" in explanation.to_html()


def test_ablate_trains_each_arm_and_resumes(bert, table_folder, tmp_path, monkeypatch, capsys):
    recipe = tmp_path / "tiny.toml"
    recipe.write_text(f"[pretrain]\nmodel_name_or_path = '{bert}'\nmax_seq_length = 64\n[finetune]\nmax_steps = 2")
    tables, trained, real_finetune = [], [], ablation.finetune
    monkeypatch.setattr(ground, "cached_table", lambda *_, control=None: tables.append(control) or table_folder)
    for name in ("_SENTENCES", "_HELD_OUT_SENTENCES"):
        monkeypatch.setattr(cached_encoder, name, 20)

    def finetune(folder, **settings):
        if len(trained) == 3:
            trained.append(None)
            raise KeyboardInterrupt
        real_finetune(folder, **settings)
        trained.append(sorted(vlgbert.Predictor(folder).stored.heads - {"label"}))

    monkeypatch.setattr(ablation, "finetune", finetune)
    train = toys.write_csv(tmp_path / "train.csv", toys.labelled_rows(12))
    test = toys.write_csv(tmp_path / "test.csv", toys.unseen_rows(30) + toys.labelled_rows(2))
    flags = {"train_file": train, "test_file": test, "recipe": recipe, "seeds": 0, "output_dir": tmp_path / "out"}
    assert [main(["ablate", *toys.as_flags(flags)]) for _ in range(2)] == [130, 0]
    assert trained == [[], ["syntax"], ["visual"], None, ["syntax", "visual"], ["syntax", "visual"]]
    assert tables == [None, None, "text"]
    results = json.loads((tmp_path / "out/results.json").read_text())
    scores, gain = results["scores"]["Accuracy"], results["differences"]["Accuracy"]["both − backbone"]
    assert gain["difference"] == pytest.approx(scores["both"]["mean"] - scores["backbone"]["mean"])
    assert results["settings"]["rows"] == 30 and "| Accuracy: syntax only |" in capsys.readouterr().out


def test_grounding_is_refused_for_a_named_model(finetuning, tmp_path):
    with pytest.raises(vlgbert.VLGBertError, match="--grounding has no effect with --model_name_or_path"):
        vlgbert.finetune(tmp_path, **finetuning, grounding="paper")
