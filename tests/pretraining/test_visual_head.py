"""The visual head and its terms, from pretraining through fine-tuning to the export."""

import copy
import json

import numpy as np
import pytest
import torch
import toys
from safetensors.torch import load_file
from scipy.linalg import orthogonal_procrustes
from transformers import TrainingArguments

import vlgbert
from vlgbert.cli.main import main
from vlgbert.grounding.table import unit
from vlgbert.pretraining.replay import MEAN_POOLED, ReplayExamples, ReplayTerm
from vlgbert.pretraining.terms.word_space import target_embeddings

TEXTS = ["the old dog sleeps", "banana", "a shiny guitar falls on the truck"]


@pytest.fixture(scope="module")
def small_table(vit, bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small-table")
    vlgbert.ground(folder, vision_model=vit, tokenizer_name=bert, text_model=bert, max_words=60)
    return folder


def cosines(vectors):
    centred = unit(vectors - vectors.mean(axis=0))
    return (centred @ centred.T)[np.triu_indices(len(vectors), 1)]


def drift(first, second):
    words = list(vlgbert.Predictor(first).tokenizer.concepts)[:300]
    before, after = (unit(vlgbert.Predictor(folder).embed(words)) for folder in (first, second))
    return 1 - (before * after).sum(axis=1).mean()


def test_the_encoder_and_its_head_learn_the_table(pretraining, small_table, tmp_path):
    table = vlgbert.LookupTable.load(small_table)
    words = list(table.concepts)
    wanted, scores = table.vectors[list(map(table.row, words))], {}
    for name, control in (("real", None), ("shuffled", "shuffled")):
        flags = {"grounding": str(small_table), "grounding_control": control, "max_steps": 100, "words_per_step": 64}
        vlgbert.pretrain(tmp_path / name, **{**pretraining, **flags, "eval_strategy": "no"})
        model = vlgbert.Predictor(tmp_path / name)
        agreement = np.corrcoef(cosines(model.embed(words)), cosines(wanted))[0, 1]
        scores[name] = agreement, (model.embed(words, "visual") * wanted).sum(axis=1).mean()
        assert len(model.tokenizer) == len(toys.VOCABULARY) and bool(model.tokenizer.concepts) == (not control)
    assert (np.array(scores["real"]) > np.array(scores["shuffled"]) + 0.15).all(), scores


def test_target_embeddings_blend_each_embedding_with_its_rotated_visual_vector():
    generator = np.random.default_rng(0)
    states, visual = unit(generator.normal(size=(200, 16))), unit(generator.normal(size=(200, 12)))
    moved = target_embeddings(states, visual, np.ones(200))
    # These vectors are nearly centred and white already, so the rotation and the blend alone predict the result.
    padded = np.pad(visual, ((0, 0), (0, 4)))
    expected = unit(0.4 * states + 0.6 * padded @ orthogonal_procrustes(padded, states)[0])
    assert (moved * expected).sum(axis=1).min() > 0.95
    assert (moved * states).sum(axis=1).mean() == pytest.approx((expected * states).sum(axis=1).mean(), abs=0.01)
    assert all(np.corrcoef(cosines(moved), cosines(space))[0, 1] > 0.35 for space in (states, visual))
    turned = visual @ np.linalg.qr(generator.normal(size=(12, 12)))[0]
    assert target_embeddings(states, turned, np.ones(200)) == pytest.approx(moved, abs=1e-4)


@pytest.mark.parametrize("position", [MEAN_POOLED, 2])
def test_a_replayed_example_s_loss_by_hand(predictor, position, tmp_path):
    model, ids = copy.deepcopy(predictor.model), predictor.tokenizer("the shiny dog")["input_ids"]
    state, visual = np.eye(32, dtype="f")[[3]], np.eye(24, dtype="f")[[5]]
    example = ReplayExamples([ids], np.ones(1), state, visual, np.array([position]))
    silent = ReplayExamples([ids * 2], np.ones(1), 0 * state, 0 * visual, np.array([MEAN_POOLED]))
    hidden_states = model.bert(torch.tensor([ids])).last_hidden_state[0]
    read = model.visual.linear(hidden_states.mean(dim=0) if position == MEAN_POOLED else hidden_states[position])
    centred = hidden_states.mean(dim=0) / hidden_states.mean(dim=0).norm() - torch.from_numpy(state[0]) / 2
    expected = 1 - centred[3] / centred.norm() + 0.1 * (1 - read[5] / read.norm())
    term = ReplayTerm(model, example + silent, 8, 1, TrainingArguments(tmp_path, use_cpu=True, seed=0))
    taught = (np.random.default_rng([0, 0]).choice(2, 8, p=[0.5, 0.5]) == 0).sum()
    assert 0 < taught < 8 and term.summed_loss(None, {}).item() == pytest.approx(taught * expected.item(), rel=1e-4)


def test_a_step_teaches_the_same_however_it_is_split(pretraining, small_table, tmp_path):
    flags = {"grounding": str(small_table), "max_steps": 3, "dropout": 0, "logging_steps": 1, "words_per_step": 16}
    settings = {**pretraining, **flags}
    vlgbert.pretrain(tmp_path / "whole", per_device_train_batch_size=8, **settings)
    split = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "dataloader_num_workers": 1}
    toys.run_on_two_ranks("run_pretraining.py", "--output_dir", tmp_path / "split", *toys.as_flags(settings | split))
    whole, split = (json.loads((tmp_path / name / "log_history.json").read_text()) for name in ("whole", "split"))
    for name in ("word_space_loss", "visual_loss", "grad_norm"):
        assert [entry[name] for entry in split[:3]] == pytest.approx([entry[name] for entry in whole[:3]], rel=1e-3)


def test_fine_tuning_keeps_the_words_and_the_head(finetuning, pretrained, tmp_path):
    for name, flags in (("kept", {}), ("dropped", {"visual_weight": 0})):
        vlgbert.finetune(tmp_path / name, first_fit=False, **{**finetuning, "num_train_epochs": 3}, **flags)
    assert drift(pretrained, tmp_path / "kept") < drift(pretrained, tmp_path / "dropped") / 2
    before, after = (load_file(folder / "model.safetensors") for folder in (pretrained, tmp_path / "kept"))
    assert torch.equal(before["visual.linear.weight"], after["visual.linear.weight"])
    with pytest.raises(vlgbert.VLGBertError, match="no visual head"):
        vlgbert.Predictor(tmp_path / "dropped").embed("dog", "visual")


def test_further_pretraining_keeps_them_without_the_table(pretraining, pretrained, tmp_path):
    further = {**pretraining, "model_name_or_path": str(pretrained), "max_steps": 20, "distillation_weight": 0}
    del further["grounding"]
    vlgbert.pretrain(tmp_path / "kept", **further)
    vlgbert.pretrain(tmp_path / "dropped", visual_weight=0, **further)
    assert drift(pretrained, tmp_path / "kept") < drift(pretrained, tmp_path / "dropped") / 2
    before, after = (load_file(folder / "model.safetensors") for folder in (pretrained, tmp_path / "kept"))
    assert torch.equal(before["visual.linear.weight"], after["visual.linear.weight"])


@pytest.mark.parametrize(
    ("flags", "has_tokens", "has_head"),
    [
        ({"visual_share": 0.25, "visual_weight": 0}, True, False),
        ({"grounding_control": "tokens_only"}, True, False),
        ({"from_scratch": True}, True, True),
        ({"visual_weight": 0, "grounding": "none"}, False, False),
        ({"syntax_weight": 0}, False, True),
    ],
)
def test_embedding_initialisation_and_head_switch_on_and_off_alone(
    pretraining, table_folder, tmp_path, flags, has_tokens, has_head
):
    vlgbert.pretrain(tmp_path, **{**pretraining, "grounding": str(table_folder), "max_steps": 1, **flags})
    model = vlgbert.Predictor(tmp_path)
    assert (len(model.tokenizer) > len(toys.VOCABULARY), "visual" in model.stored.heads) == (has_tokens, has_head)
    assert bool(model.config.grounding) == (has_tokens or has_head)


def test_a_table_of_the_first_release_teaches_the_head(pretraining, public_data, tmp_path):
    table = public_data.parent / "released/c659b94/table"
    vlgbert.pretrain(tmp_path, **{**pretraining, "grounding": str(table), "max_steps": 2})
    assert vlgbert.Predictor(tmp_path).embed("banjo", "visual").shape == vlgbert.LookupTable.load(table).raw[:1].shape


def test_every_way_of_reading_the_visual_vector_agrees(pretrained, predictor, exported, tmp_path):
    expected = predictor.embed(TEXTS, "visual")
    assert np.linalg.norm(expected, axis=1) == pytest.approx(1, abs=1e-5) and expected.shape == (3, 24)
    inputs = predictor.tokenizer(TEXTS, padding=True, return_tensors="pt")
    assert predictor.model(**inputs, output_visual=True).visual.detach().numpy() == pytest.approx(expected, abs=1e-5)
    encoder = vlgbert.Predictor(pretrained)
    assert encoder.model(**inputs).extra["visual"].detach().numpy() == pytest.approx(
        encoder.embed(TEXTS, "visual"), abs=1e-5
    )
    (tmp_path / "a.txt").write_text("\n".join(TEXTS))
    flags = ["--space", "visual", "--output_file", str(tmp_path / "a.npy")]
    assert main(["embed", str(exported), str(tmp_path / "a.txt"), *flags]) == 0
    assert np.load(tmp_path / "a.npy") == pytest.approx(expected, abs=1e-4)
