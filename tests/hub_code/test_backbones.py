"""Each architecture, tiny and with its own kind of tokenizer, from pretraining to export."""

import copy
import json
import pickle
import warnings

import numpy as np
import onnx
import pytest
import torch
import toys
import transformers
from sentence_transformers import SentenceTransformer
from tokenizers import pre_tokenizers

import vlgbert
from vlgbert.architectures_vlgbert import BACKBONES
from vlgbert.backbones_vlgbert import encoder_layers
from vlgbert.exporting.distilling import with_layers
from vlgbert.exporting.narrowing import narrow
from vlgbert.exporting.plain import write_stock_weights
from vlgbert.hub.loading import load_vlgbert_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.packing import plan_packing
from vlgbert.parsing_vlgbert import encode_words
from vlgbert.pretraining.terms.attention import default_tree_head
from vlgbert.segmentation_vlgbert import locate_words

TEXT = "the old dog sleeps. the shiny banana falls."
WORDS = [word for word in toys.VOCABULARY if len(word) > 2 and word.isalpha()]
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
VISITOR = """
import json, sys
sys.modules["vlgbert"] = None
from transformers import pipeline
tasks = ("dependency-parsing", "text-explanation")
print(json.dumps([pipeline(*pair, trust_remote_code=True)(sys.argv[3]) for pair in zip(tasks, sys.argv[1:])]))
"""


def numbered(tokens):
    return {token: index for index, token in enumerate(dict.fromkeys(tokens))}


def stock_tokenizer(kind):
    if kind == "bert":
        return transformers.BertTokenizer(vocab=numbered(toys.VOCABULARY))
    if kind == "mpnet":
        return transformers.MPNetTokenizer(vocab=numbered([*SPECIAL, *toys.VOCABULARY]))
    if kind == "xlm-roberta":
        tokens = [*SPECIAL, "▁", *toys.CHARACTERS, *".,'", *(f"▁{word}" for word in WORDS)]
        return transformers.XLMRobertaTokenizer(vocab=[(token, -1.0) for token in tokens])
    merges = list(dict.fromkeys((f"Ġ{word[:at]}", word[at]) for word in WORDS for at in range(len(word))))
    tokens = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    return transformers.RobertaTokenizer(vocab=numbered(tokens), merges=merges)


@pytest.fixture(scope="module", params=list(BACKBONES))
def backbone(request, tmp_path_factory):
    torch.manual_seed(0)
    tokenizer, folder = stock_tokenizer(request.param), tmp_path_factory.mktemp(request.param)
    sizes = {**toys.SIZES, "vocab_size": len(tokenizer), "max_position_embeddings": 66}
    sizes |= {"pad_token_id": tokenizer.pad_token_id, "bos_token_id": None, "eos_token_id": None}
    if request.param == "modernbert":
        sizes |= {"local_attention": 4, "cls_token_id": 0, "sep_token_id": 2}
    model = transformers.AutoModelForMaskedLM.from_config(transformers.AutoConfig.for_model(request.param, **sizes))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_from_pretraining_through_remote_code_and_explanation_to_export(backbone, pretraining, table_folder, tmp_path):
    encoder, classifier = tmp_path / "encoder", tmp_path / "classifier"
    settings = {
        "model_name_or_path": str(backbone),
        "grounding": str(table_folder),
        "max_steps": 80,
        "eval_strategy": "no",
    }
    settings |= {"distillation_weight": 0.1, "word_space_weight": 1, "words_per_step": 4}
    assert vlgbert.pretrain(encoder, **pretraining | settings)["eval_uas"] > 0.6
    rows = str(toys.write_csv(tmp_path / "rows.csv", toys.labelled_rows(150)))
    scores = vlgbert.finetune(
        classifier, recipe="laptop", model_name_or_path=str(encoder), train_file=rows, max_steps=3
    )
    assert scores["accuracy"] > 0.6

    predictor = vlgbert.Predictor(classifier)
    stock_class = getattr(transformers, f"{BACKBONES[predictor.config.backbone].class_prefix}Model")
    stock, report = stock_class.from_pretrained(classifier, output_loading_info=True)
    inputs = predictor.tokenizer([TEXT, "a dog"], padding=True, return_tensors="pt")
    ours = vlgbert.VLGBertModel.from_pretrained(classifier)
    assert not report["missing_keys"] and isinstance(ours, stock_class)
    assert torch.equal(stock(**inputs).last_hidden_state, ours(**inputs).last_hidden_state)

    options = {"cwd": tmp_path, "HF_MODULES_CACHE": str(tmp_path / "modules"), "HF_HUB_OFFLINE": "1"}
    parsed, explained = json.loads(toys.run("-c", VISITOR, encoder, classifier, TEXT, **options).stdout)
    assert [tree["heads"] for tree in parsed] == [tree["heads"] for tree in vlgbert.Predictor(encoder).parse(TEXT)[0]]
    (here,) = vlgbert.explain_texts(predictor, TEXT)
    assert here["method"] == "relevance"  # Integrated gradients would replace it if it were not conserved.
    assert [word["text"] for word in explained["words"]] == TEXT.replace(".", " .").split()
    shares = [[word["contribution"] for word in result["words"]] for result in (explained, here)]
    assert np.array(shares[0]) == pytest.approx(shares[1], abs=1e-3)

    with warnings.catch_warnings(action="ignore"):
        check = vlgbert.export(classifier, tmp_path / "export")
    assert check["same_labels"] == 1 and check["largest_score_difference"] < 1e-3
    onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "export/model.onnx"))  # Quantising begins with this.


@pytest.mark.parametrize(("pooling", "normalizes"), [("mean", True), ("cls", False)])
def test_stock_weights_give_the_classifier_s_logits(backbone, pooling, normalizes, tmp_path):
    torch.manual_seed(0)
    settings = {"classifier_pooling": pooling, "classifier_normalizes": normalizes, "num_labels": 3}
    model = vlgbert.VLGBertForSequenceClassification.from_pretrained(backbone, **settings)
    for weights in (*model.classifier.parameters(), *model.centring.parameters()):
        torch.nn.init.normal_(weights)
    tokenizer, texts = load_vlgbert_tokenizer(backbone), [TEXT, "a dog can't"]
    tokenizer.model_max_length = 64
    write_stock_weights(model, tokenizer, tmp_path)
    expected = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits.detach().numpy()
    assert SentenceTransformer(str(tmp_path), device="cpu").encode(texts) == pytest.approx(expected, abs=1e-4)


def test_a_shallower_copy_keeps_the_first_layer_and_its_kind_of_attention(backbone):
    model = vlgbert.VLGBertForSyntaxPrediction.from_pretrained(backbone)
    inputs = load_vlgbert_tokenizer(backbone)(TEXT, return_tensors="pt")
    first = model(**inputs, output_hidden_states=True).hidden_states[1]
    expected = getattr(model.base_model, "final_norm", torch.nn.Identity())(first)
    torch.testing.assert_close(with_layers(model, 1)(**inputs).last_hidden_state, expected)


def test_narrowing_loses_nothing_where_half_the_units_do_nothing(backbone, tmp_path):
    model = vlgbert.VLGBertForSyntaxPrediction.from_pretrained(backbone)
    inputs, units = load_vlgbert_tokenizer(backbone)(TEXT, return_tensors="pt"), model.config.intermediate_size
    torch.manual_seed(0)
    for layer in encoder_layers(model)[1]:
        into, out = [part for part in layer.modules() if isinstance(part, torch.nn.Linear)][-2:]
        for weights in (*into.parameters(), out.weight):
            torch.nn.init.normal_(weights, std=0.3)
        out.weight.data[:, ::2] = 0
    expected = model(**inputs).last_hidden_state
    narrow(model, [inputs], units // 2)
    model.save_pretrained(tmp_path)
    narrowed = vlgbert.VLGBertForSyntaxPrediction.from_pretrained(tmp_path)
    assert narrowed.config.intermediate_size == units // 2
    torch.testing.assert_close(narrowed(**inputs).last_hidden_state, expected, atol=1e-4, rtol=0)


def test_the_record_gives_the_true_number_of_positions_and_the_dropout_settings(backbone):
    stored = StoredModel(backbone)
    rates = BACKBONES[stored.backbone].dropout_config(0.25, 0.125)
    model = vlgbert.VLGBertModel.from_pretrained(backbone, **rates)
    assert {0.25, 0.125} <= {module.p for module in model.modules() if isinstance(module, torch.nn.Dropout)}
    assert stored.positions == model.config.positions
    model(torch.full((1, stored.positions), 7))
    if hasattr(model.embeddings, "position_embeddings"):  # Rotary positions have no table to run out of.
        with pytest.raises((IndexError, RuntimeError)):
            model(torch.full((1, stored.positions + 1), 7))


def test_packing_and_copying_change_no_hidden_state(backbone):
    model, tokenizer = vlgbert.VLGBertModel.from_pretrained(backbone), load_vlgbert_tokenizer(backbone)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    inputs = tokenizer([TEXT, "a dog", "the old red cat waits", "lemon"], padding=True, return_tensors="pt")
    ids, mask = inputs["input_ids"], inputs["attention_mask"]
    packing = torch.tensor(plan_packing(mask.sum(1).tolist(), ids.shape[1], long_rows=True))
    expected = model(**inputs).last_hidden_state * mask[..., None]
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        torch.testing.assert_close(twin.encode(ids, mask, None, packing).last_hidden_state, expected, atol=1e-4, rtol=0)


def test_given_words_get_the_tokens_that_they_have_in_running_text(backbone):
    tokenizer, text = load_vlgbert_tokenizer(backbone), " the shiny dog sleeps, the cat waits."
    encoding = tokenizer(text, return_offsets_mapping=True)
    located = locate_words(text, encoding["offset_mapping"])
    (word_ids,) = encode_words(tokenizer, [[text[start:end] for start, end in located.spans]])
    assert sum(word_ids, []) == encoding["input_ids"][1:-1]
    assert [ids[-1] for ids in word_ids] == [encoding["input_ids"][indices[-1]] for indices in located.token_indices]


def test_the_backbone_s_masked_lm_head_is_kept_and_grounded_words_become_single_tokens(
    backbone, pretraining, table_folder, tmp_path
):
    settings = {"model_name_or_path": str(backbone), "masked_word_weight": 1, "max_steps": 1, "learning_rate": 0}
    settings |= {"head_learning_rate": 0, "visual_weight": 0, "validation_file": None}
    vlgbert.pretrain(tmp_path / "kept", **pretraining | settings)
    inputs = load_vlgbert_tokenizer(backbone)(TEXT, return_tensors="pt")
    stock = transformers.AutoModelForMaskedLM.from_pretrained(backbone)
    ours = vlgbert.VLGBertForMaskedLM.from_pretrained(tmp_path / "kept")
    torch.testing.assert_close(ours(**inputs).logits, stock(**inputs).logits, atol=1e-4, rtol=0)
    tagger = vlgbert.VLGBertForTokenClassification.from_pretrained(tmp_path / "kept")
    assert tagger(**inputs).logits.shape == (*inputs["input_ids"].shape, 2)

    vlgbert.pretrain(
        tmp_path / "rows", **pretraining | settings | {"grounding": str(table_folder), "visual_share": 0.25}
    )
    tokenizer = vlgbert.VLGBertTokenizer.from_pretrained(tmp_path / "rows")
    assert len(tokenizer.tokenize(" the axolotl sleeps")) == 3


@pytest.mark.parametrize("is_packed", [False, True])
def test_the_tree_head_s_scores_are_those_of_the_stock_attention(backbone, is_packed):
    model = vlgbert.VLGBertForSyntaxPrediction.from_pretrained(backbone, attn_implementation="eager")
    torch.manual_seed(0)
    for weights in encoder_layers(model)[1].parameters():
        torch.nn.init.normal_(weights, std=0.3)
    layer, head = model.config.tree_attention = default_tree_head(model.config)[0], 1
    inputs = load_vlgbert_tokenizer(backbone)([TEXT, "a dog"], padding=True, return_tensors="pt")
    stock = model.base_model(**inputs, output_attentions=True).attentions[layer][:, head]
    lengths, is_token = inputs["attention_mask"].sum(dim=1).tolist(), inputs["attention_mask"].bool()
    packing = torch.from_numpy(plan_packing(lengths, max(lengths), long_rows=True)) if is_packed else None
    words = torch.ones(2, 1, dtype=torch.long)
    ours = model(**inputs, word_positions=words, heads=words - 1, packing=packing).attention_logits.softmax(dim=-1)
    torch.testing.assert_close(ours[is_token], stock[is_token], atol=1e-4, rtol=0)
