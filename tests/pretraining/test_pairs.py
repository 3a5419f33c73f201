import json
from collections import Counter

import numpy as np
import pytest
import torch
import toys
from PIL import Image
from safetensors.torch import load_file
from transformers import (
    BertModel,
    DetrConfig,
    DetrForObjectDetection,
    DetrImageProcessor,
    ResNetConfig,
    ViTForImageClassification,
)

import vlgbert
from vlgbert.cli.main import main
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.packing import plan_packing
from vlgbert.multimodal.features import FeatureStore
from vlgbert.multimodal.pair_reader import PairReader
from vlgbert.multimodal.regions import Detector
from vlgbert.pretraining import training_data
from vlgbert.pretraining.inputs import InputPlan
from vlgbert.pretraining.paired.pair_inputs import PairInputs
from vlgbert.pretraining.paired.pairs import Pairs

CPU = torch.device("cpu")
_DETR_SIZES = {"layers": 1, "ffn_dim": 16, "attention_heads": 2}


@pytest.fixture(scope="module")
def photos(home):
    return toys.picture_folder(home / "photos/train", 32), toys.picture_folder(home / "photos/val", 24, seed=1)


@pytest.fixture(scope="module")
def detr(home):
    torch.manual_seed(0)
    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], out_features=["stage1"])
    sizes = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in _DETR_SIZES.items()}
    config = DetrConfig(backbone_config=backbone, d_model=16, num_queries=3, init_std=0.5, **sizes)
    DetrForObjectDetection(config).save_pretrained(home / "detr")
    DetrImageProcessor().save_pretrained(home / "detr")
    return str(home / "detr")


@pytest.fixture(scope="module")
def quickly(bert, photos):
    flags = {"model_name_or_path": bert, "pairs": str(photos[0].parent), "validation_pairs": str(photos[0].parent)}
    return {**flags, "max_seq_length": 32, "eval_strategy": "no", "disable_tqdm": True}


def test_regions_come_most_confident_first_whatever_the_batch(detr):
    pictures = [Image.effect_noise((40, 32), 90).convert("RGB"), Image.new("RGB", (64, 64), "red")]
    regions = Detector(StoredModel(detr)).vectors(pictures, CPU)
    inputs = DetrImageProcessor(do_resize=False)(pictures[0], return_tensors="pt")
    output = DetrForObjectDetection.from_pretrained(detr)(**inputs)
    order = (-output.logits[0].softmax(-1)[:, :-1].sum(-1)).argsort()
    assert regions[0] == pytest.approx(
        torch.cat([output.last_hidden_state, output.pred_boxes], -1)[0, order].detach(), abs=1e-4
    )


def test_twins_read_the_same_texts_and_half_of_the_partners_are_negatives(photos, vit, bert):
    tokenizer = vlgbert.VLGBertTokenizer.from_pretrained(bert)
    pairs = Pairs.collect(FeatureStore(vit, CPU).with_features(PairReader().read(photos[0])))

    def epochs(**settings):
        objective = vlgbert.Objective(joins_pairs=True, alignment_weight=1, **settings)
        plan = InputPlan((), tokenizer, None, 256, 1, seed=0, extra_examples=PairInputs(pairs, tokenizer, objective))
        return [plan[index][0] for index in range(5 * len(plan))]

    seeing, blind = epochs(), epochs(text_only=True)
    assert set(Counter(example.visual_input for example in seeing).values()) == {10}
    assert 0.4 < np.mean([example.is_aligned for example in seeing]) < 0.6
    for example, twin in zip(seeing, blind, strict=True):
        assert example.words[:3] == twin.words[:3] and example.words[2] == [tokenizer.sep_token_id]
        assert np.array_equal(
            example.visual_features[4], pairs.visual_inputs[example.visual_input].features()[0]
        ) == bool(example.is_aligned)
        assert (
            not twin.visual_features
            and len(twin.words) == 5
            and (twin.words[4] == twin.words[1] or not twin.is_aligned)
        )


def test_packing_leaves_visual_features_where_they_are():
    torch.manual_seed(0)
    config = vlgbert.VLGBertConfig(vocab_size=9, extra_heads=["scene"], scene_size=3, syntax_head=None, **toys.SIZES)
    model, mask = vlgbert.VLGBertForSyntaxPrediction(config).eval(), torch.tensor([[1, 1, 1, 0, 0], [1] * 5])
    inputs = {"input_ids": torch.randint(9, (2, 5)), "attention_mask": mask, "token_type_ids": torch.randint(2, (2, 5))}
    scene = {"scene_features": torch.randn(2, 3), "scene_positions": torch.tensor([7, 8])}
    plain, seeing = model(**inputs).last_hidden_state, model(**inputs, **scene).last_hidden_state
    packed = model(**inputs, **scene, packing=torch.from_numpy(plan_packing([3, 5], 5))).last_hidden_state
    assert torch.allclose(packed[mask == 1], seeing[mask == 1], atol=1e-5)
    assert torch.equal(plain[0], seeing[0]) and not torch.allclose(plain[1, 0], seeing[1, 0])


@pytest.mark.parametrize("recipe", ["visualbert", "videobert"])
@pytest.mark.parametrize("text_only", [False, True])
def test_both_models_and_their_twins_learn_to_match(quickly, detr, vit, tmp_path, recipe, text_only):
    settings = (
        {"vision_model": detr}
        if recipe == "visualbert"
        else {"vision_model": vit, "visual_words": 8, "visual_word_weight": 0.1}
    )
    settings = {} if text_only else settings
    settings.update(
        max_steps=80,
        head_warmup_steps=2 if recipe == "visualbert" else 0,
        mask_probability=0.05,
        logging_steps=20,
        learning_rate=3e-3,
        per_device_train_batch_size=16,
        dropout=0,
        attention_dropout=0,
    )
    results = vlgbert.pretrain(
        tmp_path, recipe=recipe, text_only=text_only, masked_word_weight=0.1, **quickly, **settings
    )
    # A quarter of the negatives show the same thing, so 87.5% is all that can be had.
    assert results["eval_alignment_accuracy"] > 0.7
    assert not BertModel.from_pretrained(tmp_path, output_loading_info=True)[1]["missing_keys"]
    assert ("scene.rows.weight" in load_file(tmp_path / "model.safetensors")) != text_only
    logged = json.loads((tmp_path / "log_history.json").read_text())
    losses = [entry["visual_word_loss"] for entry in logged if "visual_word_loss" in entry]
    assert losses[-1] < losses[0] if recipe == "videobert" and not text_only else not losses
    assert ("the texts alone" if text_only else "saw them through") in (tmp_path / "README.md").read_text()


def test_two_ranks_resume_and_finetune(quickly, vit, pretraining, finetuning, tmp_path):
    settings = {"recipe": "videobert", "vision_model": vit, "visual_words": 6, "max_steps": 4, "save_steps": 2}
    settings.update(quickly, train_file=pretraining["train_file"], dropout=0, attention_dropout=0, learning_rate=1e-3)
    flags = toys.as_flags({**settings, "output_dir": tmp_path / "two", "per_device_train_batch_size": 2})
    two = json.loads(toys.run_on_two_ranks("run_pretraining.py", *flags).stdout)
    settings.update(per_device_train_batch_size=4)
    one = vlgbert.pretrain(tmp_path / "one", save_total_limit=2, **settings)
    vlgbert.pretrain(tmp_path / "resumed", resume_from_checkpoint=str(tmp_path / "one/checkpoint-2"), **settings)
    assert two["eval_alignment_loss"] == pytest.approx(one["eval_alignment_loss"], abs=1e-4)
    weights = [
        load_file(tmp_path / name / "model.safetensors")["scene.rows.weight"] for name in ("one", "two", "resumed")
    ]
    assert torch.allclose(weights[0], weights[1], atol=1e-4) and torch.equal(weights[0], weights[2])

    vlgbert.finetune(
        tmp_path / "labels", **{**finetuning, "model_name_or_path": tmp_path / "one", "num_train_epochs": 2}
    )
    assert vlgbert.Predictor(tmp_path / "labels").predict("the big dog sleeps .")[0]["label"] == "animal"


@pytest.fixture(scope="module")
def contrasted(home, quickly, table_folder, vit):
    settings = {"grounding": str(table_folder), "vision_model": vit, "learning_rate": 3e-3, "max_steps": 40}
    settings.update(per_device_train_batch_size=16, distillation_weight=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training_data, "BUILT_IN_SENTENCES", 20)
        return home / "contrasted", vlgbert.pretrain(home / "contrasted", recipe="laptop", **quickly, **settings)


def matched(capsys, *arguments):
    capsys.readouterr()
    assert main(["match", *map(str, arguments)]) == 0
    return list(map(json.loads, capsys.readouterr().out.splitlines()))


def test_pairs_teach_the_visual_head_and_recall_is_that_of_match(contrasted, photos, vit, capsys, tmp_path):
    folder, results = contrasted
    assert vlgbert.Predictor(folder).parses and results["eval_recall_at_10"] == 1
    (tmp_path / "names.txt").write_text("\n".join(f"red {noun}" for noun in toys.COLOURS))
    rows = matched(capsys, folder, "--images", photos[1], "--texts", tmp_path / "names.txt", "--vision_model", vit)
    assert [row["image"] for row in rows] == sorted(map(str, photos[1].glob("*.png")))
    assert all(row["text"].split()[1] in row["image"] for row in rows)

    captions = [(pair.media.name, text) for pair in PairReader().read(photos[1]) for text in pair.texts]
    flags = (folder, "--images", photos[1], "--vision_model", vit, "--query")
    ranked = {text: matched(capsys, *flags, text) for text in {text for _, text in captions}}
    hits = [any(row["image"].endswith(f"/{name}") for row in ranked[text][:5]) for name, text in captions]
    assert np.mean(hits) == pytest.approx(results["eval_recall_at_5"])


def test_with_no_pair_seen_a_class_row_is_named_for_its_class(pretrained, vit, tmp_path, capsys):
    model, store = ViTForImageClassification.from_pretrained(vit), FeatureStore(vit, CPU)
    rows = (model.classifier.weight - model.classifier.weight.mean(dim=0)).detach().numpy()
    for name in ("banana", "hammer"):
        Image.new("RGB", (4, 4)).save(tmp_path / f"{name}.png")
        ((_, file),) = store.with_features(PairReader(needs_texts=False).read(tmp_path / f"{name}.png"))
        np.save(file, rows[[*model.config.id2label.values()].index(name)][None, None])
    (tmp_path / "<b>broken.png").write_text("no")
    (tmp_path / "names.txt").write_text("hammer\nbanana\n<script>alert(1)</script>\nlemon\n")
    flags = ("--images", tmp_path / "*.png", "--vision_model", vit, "--top_k", 4)
    rows = matched(capsys, pretrained, *flags, "--texts", tmp_path / "names.txt", "--html", tmp_path / "sheet.html")
    assert [row["text"] for row in rows] == [None, "banana", "hammer"] and len(rows[1]["top"]) == 4
    page = (tmp_path / "sheet.html").read_text()
    assert "<script>" not in page and "<b>" not in page and page.count("data:image/jpeg") == 2
    assert [row["image"][-10:] for row in matched(capsys, pretrained, *flags, "--query", "bananas")] == [
        "banana.png",
        "hammer.png",
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"recipe": "visualbert", "pairs": None, "validation_pairs": None}, "Name them with --pairs"),
        ({"recipe": "laptop", "contrastive_weight": 0}, "Nothing in this recipe reads --pairs"),
        ({"recipe": "visualbert", "contrastive_weight": 1}, "do not see their picture"),
        ({"recipe": "visualbert", "joins_pairs": False}, "need --joins_pairs"),
        ({"recipe": "laptop", "pairs": "./nowhere"}, "no such file"),
        ({"recipe": "laptop", "vision_model": "owner/other", "syntax_weight": 0}, "space is that of vit"),
    ],
)
def test_wrong_settings_are_reported(quickly, pretrained, tmp_path, flags, message):
    with pytest.raises(vlgbert.VLGBertError, match=message):
        vlgbert.pretrain(tmp_path, **{**quickly, "model_name_or_path": str(pretrained), **flags})


def test_a_dry_run_counts_every_pair_and_looks_at_few(quickly, vit, tmp_path, monkeypatch):
    monkeypatch.setenv("VLGBERT_CACHE", str(tmp_path / "cache"))
    settings = {"pairs": str(toys.picture_folder(tmp_path / "many", 80)), "vision_model": vit, "dry_run": True}
    assert vlgbert.pretrain(tmp_path / "out", recipe="visualbert", **{**quickly, **settings})["steps"] == 10 * 160 / 16
    assert len(list(tmp_path.glob("cache/*/*/*.npy"))) == 16
