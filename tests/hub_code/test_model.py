import json

import pytest
import torch
import toys
from transformers import BertModel

import vlgbert
from vlgbert.heads_vlgbert import heads_of
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.packing import plan_packing
from vlgbert.parsing_vlgbert import build_inputs, encode_words


def batch_of(tokenizer, trees):
    inputs = build_inputs(tokenizer, encode_words(tokenizer, [tree["words"] for tree in trees]))
    return {name: torch.from_numpy(array) for name, array in inputs.items()}


@pytest.mark.parametrize("head", ["biaffine", "positional"])
@pytest.mark.parametrize("pooling", ["mean", "cls"])
@pytest.mark.parametrize("packed", [False, True])
def test_padding_order_and_packing_change_no_output(bert, head, pooling, packed):
    options = {"syntax_head": head, "classifier_pooling": pooling, "syntax_relations": ["a", "b", "c"]}
    model = vlgbert.VLGBertForSequenceClassification.from_pretrained(bert, classifier_keeps_syntax=True, **options)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    tokenizer, trees = vlgbert.VLGBertTokenizer.from_pretrained(bert), toys.sentences(9)
    for ordered in (trees, trees[::-1]):
        batch = batch_of(tokenizer, ordered)
        if packed:
            batch["packing"] = torch.tensor(
                plan_packing(batch["attention_mask"].sum(1).tolist(), batch["input_ids"].shape[1])
            )
            assert batch["packing"].numel() < batch["input_ids"].numel()
        together = model(**batch)
        for row, tree in enumerate(ordered):
            alone, n = model(**batch_of(tokenizer, [tree])), len(tree["words"])
            close = {"atol": 1e-4, "rtol": 1e-4}
            torch.testing.assert_close(together.logits[row], alone.logits[0], **close)
            torch.testing.assert_close(
                together.arc_logits.softmax(-1)[row, :n, : n + 1], alone.arc_logits.softmax(-1)[0], **close
            )
            torch.testing.assert_close(together.relation_logits[row, :n, : n + 1], alone.relation_logits[0], **close)


def test_relations_of_given_arcs_are_those_among_all_arcs(predictor):
    batch = batch_of(predictor.tokenizer, trees := toys.sentences(1))
    heads = trees[0]["heads"]
    of_given_arcs = predictor.model(**batch, heads=torch.tensor([heads])).relation_logits[0]
    torch.testing.assert_close(
        of_given_arcs, predictor.model(**batch).relation_logits[0, range(len(heads)), heads], atol=1e-4, rtol=1e-4
    )


def test_stock_bert_loads_the_encoder_of_any_checkpoint(pretrained, classifier):
    for folder in (pretrained, classifier):
        stock, report = BertModel.from_pretrained(folder, output_loading_info=True)
        inputs = vlgbert.VLGBertTokenizer.from_pretrained(folder)(
            ["an axolotl", "the old dog sleeps"], padding=True, return_tensors="pt"
        )
        assert not report["missing_keys"]
        ours = vlgbert.VLGBertModel.from_pretrained(folder)
        assert torch.equal(stock(**inputs).last_hidden_state, ours(**inputs).last_hidden_state)


def test_new_heads_are_initialised_and_take_a_tokenizer_s_output(bert):
    model = vlgbert.VLGBertForSyntaxPrediction.from_pretrained(bert, masked_word_head=True, syntax_relations=["a"])
    assert all(parameter.abs().max() <= 1 for parameter in model.parameters())
    assert model.cls.predictions.decoder.weight is model.get_input_embeddings().weight
    inputs = vlgbert.VLGBertTokenizer.from_pretrained(bert)(
        ["the dog sleeps", "dog"], padding=True, return_tensors="pt"
    )
    assert (model(**inputs).arc_logits.softmax(-1)[:, 0] > 0).sum(-1).tolist() == [4, 2]


def test_the_usual_heads_give_the_usual_losses(pretrained):
    ids = torch.tensor([[2, 10, 11, 3]])
    for cls, labels in (
        (vlgbert.VLGBertForSequenceClassification, torch.tensor([1])),
        (vlgbert.VLGBertForTokenClassification, torch.tensor([[0, 1, 1, 0]])),
        (vlgbert.VLGBertForMaskedLM, ids),
    ):
        output = cls.from_pretrained(pretrained)(ids, labels=labels)
        torch.testing.assert_close(
            output.loss, torch.nn.functional.cross_entropy(output.logits.flatten(0, -2), labels.flatten())
        )


@pytest.fixture
def with_every_head(bert):
    heads = {"extra_heads": ["alignment", "scene", "tags", "visual"], "masked_word_head": True, "scene_size": 3}
    settings = {**heads, "word_tags": {"upos": ["NOUN"]}, "classifier_keeps_syntax": True}
    return lambda model_class: model_class.from_pretrained(bert, **settings)


@pytest.mark.parametrize(
    ("model_class", "heads"),
    [
        ("VLGBertForSyntaxPrediction", {"syntax", "visual", "cls", "scene", "alignment", "tags"}),
        ("VLGBertForSequenceClassification", {"syntax", "visual"}),
        ("VLGBertForMaskedLM", {"cls"}),
        ("VLGBertForTokenClassification", set()),
    ],
)
def test_each_class_builds_its_heads_and_saves_a_list_of_just_those(with_every_head, model_class, heads, tmp_path):
    model = with_every_head(getattr(vlgbert, model_class))
    assert {head.name for head in heads_of(model)} == heads
    model.save_pretrained(tmp_path)
    stored = StoredModel(tmp_path)
    assert stored.heads - {"label"} == heads and bool(stored.word_tags) == ("tags" in heads)
    assert ("dependency-parsing" in stored.config["custom_pipelines"]) == ("syntax" in heads)


def test_a_classifier_runs_a_head_only_when_asked(with_every_head):
    model, ids = with_every_head(vlgbert.VLGBertForSequenceClassification), torch.tensor([[2, 10, 11, 3]])
    assert list(model(ids)) == ["logits"]
    assert list(model(ids, word_positions=torch.tensor([[1, 2]]))) == ["logits", "arc_logits"]
    assert list(model(ids, output_visual=True)) == ["logits", "visual"]
    output = model(ids, output_extra=True)
    assert list(output) == ["logits", "last_hidden_state", "extra"] and list(output.extra) == ["visual"]
    torch.testing.assert_close(output.extra["visual"], model.visual(output.last_hidden_state.mean(dim=1)))


def test_a_saved_encoder_promises_no_head(classifier, tmp_path):
    model = vlgbert.VLGBertForSequenceClassification.from_pretrained(classifier)
    model.bert.save_pretrained(tmp_path)
    saved = json.loads((tmp_path / "config.json").read_text())
    assert (saved["model_type"], saved["syntax_head"], saved["custom_pipelines"]) == ("vlgbert", None, {})
    assert model.config.syntax_head == "biaffine"


def test_the_default_sizes_are_bert_base_and_a_later_format_is_refused():
    config = vlgbert.VLGBertConfig()
    assert (config.hidden_size, config.num_hidden_layers, config.max_position_embeddings) == (768, 12, 512)
    with pytest.raises(ValueError, match="upgrade"):
        vlgbert.VLGBertConfig(format_version=99)
