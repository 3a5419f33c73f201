import json

import pytest
import torch
import toys
import transformers
from huggingface_hub import ModelCard
from safetensors.torch import load_file

import vlgbert
from vlgbert.cli.main import main
from vlgbert.pretraining.objective import PretrainingTerm
from vlgbert.pretraining.terms import TERMS


def stored(folder, name="config.json"):
    return json.loads((folder / name).read_text())


def test_a_run_learns_and_leaves_its_card_and_plot(pretrained):
    results = stored(pretrained, "all_results.json")
    assert results["eval_las"] > 0.9 and results["multiplier_norm"] > 0
    card = ModelCard.load(pretrained / "README.md")
    assert {result.metric_type: result.metric_value for result in card.data.eval_results}["uas"] == results["eval_uas"]
    assert "the table lookup table" in card.text and "Universal Dependencies" in card.text
    assert str(pretrained.parent) not in card.content + (pretrained / "vlgbert.json").read_text()
    assert (pretrained / "training.png").read_bytes().startswith(b"\x89PNG")


def test_the_paper_recipe_trains_from_scratch_on_raw_text(bert, table_folder, tmp_path):
    (tmp_path / "raw.txt").write_text("\n".join(text for text, _ in toys.labelled_rows(40)))
    small = {
        "max_seq_length": 64,
        "max_steps": 30,
        "per_device_train_batch_size": 4,
        "learning_rate": 1e-2,
        "logging_steps": 10,
    }
    vlgbert.pretrain(
        tmp_path / "out",
        recipe="paper",
        model_name_or_path=bert,
        grounding=str(table_folder),
        train_file=tmp_path / "raw.txt",
        **small,
    )
    config, history = stored(tmp_path / "out"), stored(tmp_path / "out", "log_history.json")
    assert [config[f"syntax_{name}"] for name in ("head", "scheme", "relations")] == ["tokenwise", "clearnlp", None]
    assert set(vlgbert.Predictor(tmp_path / "out").parse("the dog sleeps")[0][0]["relations"]) == {"root", "dep"}
    assert (
        history[2]["task_loss"] == pytest.approx(history[2]["violation"] / 2)
        and history[2]["loss"] < history[0]["loss"]
    )


def test_masked_words_alone_give_a_text_only_twin(pretraining, tmp_path):
    (tmp_path / "words.txt").write_text("dog\nbanana\n")
    twin = {
        "syntax_weight": 0,
        "distillation_weight": 0,
        "masked_word_weight": 1,
        "head_warmup_steps": 3,
        "domain_words": str(tmp_path / "words.txt"),
    }
    results = vlgbert.pretrain(tmp_path / "out", num_train_epochs=3, **pretraining, **twin)
    losses = [
        entry["eval_masked_word_loss"]
        for entry in stored(tmp_path / "out", "log_history.json")
        if "eval_masked_word_loss" in entry
    ]
    assert losses[-1] < losses[0] and results["multiplier_norm"] == 0
    assert not [name for name in load_file(tmp_path / "out/model.safetensors") if name.startswith("syntax")]
    with pytest.raises(vlgbert.VLGBertError, match="no syntax head"):
        vlgbert.Predictor(tmp_path / "out").parse("dog")


def test_a_new_masked_word_head_warms_up_on_the_frozen_encoder(pretraining, bert, tmp_path):
    # The first step of the schedule has rate 0, so only the warm-up moves anything.
    vlgbert.pretrain(tmp_path, max_steps=1, masked_word_weight=1, head_warmup_steps=3, **pretraining)
    weights = load_file(tmp_path / "model.safetensors")
    assert all(
        torch.equal(weights[f"bert.{name}"], tensor) for name, tensor in load_file(f"{bert}/model.safetensors").items()
    )
    assert weights["cls.predictions.bias"].abs().max() > 0


def test_distillation_keeps_the_encoder_near_its_start(pretraining, bert, tmp_path):
    def closeness(weight):
        vlgbert.pretrain(tmp_path / str(weight), max_steps=20, distillation_weight=weight, **pretraining)
        inputs = vlgbert.VLGBertTokenizer.from_pretrained(bert)("the old dog sleeps .", return_tensors="pt")
        means = [
            vlgbert.VLGBertModel.from_pretrained(name)(**inputs)[0].mean(dim=1)
            for name in (bert, tmp_path / str(weight))
        ]
        return torch.cosine_similarity(*means).item()

    assert 1 - closeness(10) < (1 - closeness(0)) / 3


def test_a_start_from_scratch_has_no_teacher(pretraining, tmp_path, capsys):
    vlgbert.pretrain(tmp_path, from_scratch=True, max_steps=1, logging_steps=1, **pretraining)
    assert "distillation_loss" not in stored(tmp_path, "log_history.json")[0]
    assert "distillation is off" in capsys.readouterr().err


def test_multipliers_switch_off_and_stay_bounded(pretraining, tmp_path):
    assert vlgbert.pretrain(tmp_path / "off", max_steps=3, mu=0, **pretraining)["multiplier_norm"] == 0
    growing = {"mu": 1, "mu_growth": 1.5, "mu_max": 50, "multiplier_limit": 2, "syntax_head": "positional"}
    vlgbert.pretrain(
        tmp_path / "on", max_steps=40, **{**pretraining, "learning_rate": 0, "head_learning_rate": 0}, **growing
    )
    assert load_file(tmp_path / "on/multipliers.safetensors")["multipliers"].abs().max() == 2


def test_a_dry_run_projects_and_writes_nothing(pretraining, tmp_path):
    projection = vlgbert.pretrain(
        tmp_path / "out", dry_run=True, num_train_epochs=10, per_device_train_batch_size=10, **pretraining
    )
    assert projection["steps"] == 100 and projection["projected_hours"] == pytest.approx(
        projection["seconds_per_step"] / 36
    )
    assert not (tmp_path / "out").exists()


def test_cut_sentences_are_counted(pretraining, tmp_path):
    settings = {**pretraining, "max_seq_length": 6, "sentences_per_input": 1, "per_device_train_batch_size": 10}
    expected = sum(len(tree["words"]) > 4 for tree in toys.sentences(150))
    assert (
        vlgbert.pretrain(tmp_path, num_train_epochs=1, save_steps=4, logging_steps=3, **settings)["cut_sentences"]
        == expected
    )


class ShrinkingTerm(PretrainingTerm):
    """The weight of shrinking the hidden states by 100%."""

    name = "shrinking"

    def summed_loss(self, output, batch):
        return output.last_hidden_state.square().mean(dim=(1, 2)).sum()


def test_a_term_in_the_list_gets_a_flag_for_its_weight(pretraining, tmp_path, capsys, request):
    settings = {**pretraining, "max_steps": 1, "masked_word_weight": 1, "head_warmup_steps": 1}
    with pytest.raises(vlgbert.VLGBertError, match="Unknown setting.*shrinking_weight"):
        vlgbert.pretrain(tmp_path, shrinking_weight=1, **settings)
    TERMS.append(ShrinkingTerm)
    request.addfinalizer(TERMS.pop)
    with pytest.raises(SystemExit):
        main(["pretrain", "--help-all"])
    assert ShrinkingTerm.__doc__ in " ".join(capsys.readouterr().out.split())
    with pytest.raises(vlgbert.VLGBertError, match="--shrinking_weight must be at least 0"):
        vlgbert.pretrain(tmp_path, shrinking_weight=-1, **settings)
    vlgbert.pretrain(tmp_path / "off", **settings)
    assert main(["pretrain", *toys.as_flags({**settings, "output_dir": tmp_path / "on", "shrinking_weight": 3})]) == 0
    off, on = (stored(tmp_path / name, "log_history.json")[-1] for name in ("off", "on"))
    (shrinking_loss,) = {entry.get("shrinking_loss") for entry in stored(tmp_path / "on", "log_history.json")} - {None}
    assert on["train_loss"] - off["train_loss"] == pytest.approx(3 * shrinking_loss, rel=1e-3)


def test_schemes_are_never_mixed_unasked(pretraining, pretrained, tmp_path):
    (tmp_path / "raw.txt").write_text("The dog sleeps in the house.")
    raw = {**pretraining, "train_file": tmp_path / "raw.txt", "max_steps": 1}
    with pytest.raises(vlgbert.VLGBertError, match="cannot be mixed"):
        vlgbert.pretrain(tmp_path / "out", **raw)
    further = {**raw, "validation_file": None, "model_name_or_path": str(pretrained)}
    with pytest.raises(vlgbert.VLGBertError, match="--reset_syntax_head"):
        vlgbert.pretrain(tmp_path / "out", **further)
    vlgbert.pretrain(tmp_path / "out", reset_syntax_head=True, **further)
    assert stored(tmp_path / "out")["syntax_scheme"] == "clearnlp"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"recipe": "huge"}, "paper, base, laptop"),
        ({"mu": -1}, "--mu must be at least 0"),
        ({"train_file": None}, "No text to train on.*--built_in_text"),
        ({"epochs": 1}, "Unknown setting.*epochs"),
        ({"syntax_weight": 0, "masked_word_weight": 0}, "Nothing to learn"),
        ({"from_scratch": True, "distillation_weight": 1}, "pretrained model as its teacher"),
        ({"grounding_control": "shuffled"}, "needs a table"),
    ],
)
def test_bad_settings_are_named(pretraining, tmp_path, settings, message):
    with pytest.raises(vlgbert.VLGBertError, match=message):
        vlgbert.pretrain(tmp_path, **{**pretraining, **settings})


def test_frozen_lower_layers_stay_as_they_were_even_after_a_new_head_has_warmed_up(pretraining, tmp_path):
    config = transformers.BertConfig.from_pretrained(pretraining["model_name_or_path"], num_hidden_layers=3)
    start = transformers.BertModel(config)
    start.save_pretrained(tmp_path / "deep")
    transformers.AutoTokenizer.from_pretrained(pretraining["model_name_or_path"]).save_pretrained(tmp_path / "deep")
    settings = {"model_name_or_path": tmp_path / "deep", "masked_word_weight": 1, "head_warmup_steps": 1}
    vlgbert.pretrain(tmp_path / "out", **{**pretraining, **settings, "max_steps": 3}, freeze_lower_layers=True)
    after = vlgbert.VLGBertModel.from_pretrained(tmp_path / "out").state_dict()
    changed = {name for name, before in start.state_dict().items() if not torch.equal(before, after.get(name, before))}
    assert {name.split(".")[2] for name in changed if not name.startswith("pooler")} == {"1", "2"}


def test_one_pass_beside_a_teacher_has_no_dropout_unless_it_is_asked_for(pretraining, tmp_path):
    def first_distance(name, epochs, **settings):
        short = {"num_train_epochs": epochs, "max_train_samples": 8, "logging_steps": 1, "distillation_weight": 1}
        vlgbert.pretrain(tmp_path / name, **{**pretraining, **short, **settings})
        return stored(tmp_path / name, "log_history.json")[0]["distillation_loss"]

    assert first_distance("one", 1) == pytest.approx(0, abs=1e-4)
    assert stored(tmp_path / "one")["hidden_dropout_prob"] == 0.1
    assert first_distance("two", 2) > 1e-3 and first_distance("asked", 1, dropout=0.1) > 1e-3
