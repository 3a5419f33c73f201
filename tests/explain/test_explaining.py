import json
import re

import pytest
import torch
import toys
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

import vlgbert
from vlgbert.cli.main import main
from vlgbert.explanation_vlgbert import evidence, read_text
from vlgbert.phrases_vlgbert import top_phrases
from vlgbert.relevance_vlgbert import relevance

TEXT = "the old banana falls ."


@pytest.mark.parametrize("method", ["relevance", "integrated_gradients"])
def test_the_deciding_word_is_found_and_signed(predictor, method):
    (chosen,), (other,) = (
        vlgbert.explain_texts(predictor, TEXT, method=method, label=label) for label in (None, "Tool")
    )
    assert (chosen["label"], other["label"], other["predicted_label"], chosen["method"]) == (
        "food",
        "tool",
        "food",
        method,
    )
    assert max(chosen["words"], key=lambda word: word["contribution"])["text"] == "banana"
    assert min(other["words"], key=lambda word: word["contribution"])["text"] == "banana"
    assert chosen["score"] == pytest.approx(predictor.predict(TEXT)[0]["score"], abs=1e-5)


@pytest.mark.parametrize("method", ["relevance", "integrated_gradients"])
def test_the_top_phrase_holds_the_deciding_word(predictor, method):
    """A phrase must outweigh its strongest word. An adjective's sign is chance, so several texts are explained."""
    cases = [(noun, adjective) for nouns in toys.NOUNS.values() for noun in nouns[:2] for adjective in toys.ADJECTIVES]
    texts = [f"the {adjective} {noun} falls ." for noun, adjective in cases]
    with_phrases = 0
    for (noun, _), explanation in zip(cases, vlgbert.explain_texts(predictor, texts, method=method), strict=True):
        contributions = [word["contribution"] for word in explanation["words"]]
        if sum(contributions[:2]) > 0:  # The article and the adjective add to the noun.
            top = explanation["phrases"][0]
            assert noun in top["text"].split()
            assert top["contribution"] == pytest.approx(sum(contributions[number - 1] for number in top["words"]))
            with_phrases += 1
    assert with_phrases >= 3


def test_integrated_gradients_sum_to_the_change_in_log_odds(predictor):
    (explanation,) = vlgbert.explain_texts(predictor, TEXT, method="integrated_gradients", steps=300)
    ids = torch.from_numpy(read_text(predictor.tokenizer, TEXT)[1]["input_ids"])[None]
    blank = ids.clone()
    blank[0, 1:-1] = predictor.tokenizer.pad_token_id
    full, empty = evidence(predictor.model(torch.cat([ids, blank])).logits, 1, predictor.model.config).tolist()
    assert sum(word["contribution"] for word in explanation["words"]) == pytest.approx(full - empty, rel=0.02)


def test_relevance_is_conserved_in_a_network_without_biases(classifier):
    model = vlgbert.VLGBertForSequenceClassification.from_pretrained(
        classifier, problem_type="multi_label_classification"
    )
    for name, parameter in model.named_parameters():
        if any(part in name for part in ("bias", "position_embeddings", "token_type_embeddings")):
            parameter.data.zero_()
    inputs, passes = {"input_ids": torch.tensor([[2, 110, 111, 112, 3]])}, []
    logit = model(**inputs).logits[0, 0].item()
    model.register_forward_hook(lambda *_: passes.append(1))
    by_token = relevance(model, inputs, lambda logits: logits[:, 0])
    assert by_token.sum().item() == pytest.approx(logit, rel=1e-3)
    assert len(passes) == 1 and not any(module._forward_hooks for module in model.bert.embeddings.modules())
    assert all(parameter.grad is None for parameter in model.parameters())


def phrases(rows):
    """From lines of: word, head, relation, contribution."""
    table = [row.split() for row in rows.split("|")]
    text = " ".join(row[0] for row in table)
    words = [
        {"text": match[0], "start": match.start(), "end": match.end(), "contribution": float(row[3])}
        for match, row in zip(re.finditer(r"\S+", text), table, strict=True)
    ]
    arcs = [{"head": int(row[1]), "relation": row[2]} for row in table]
    return [phrase["text"] for phrase in top_phrases(text, words, arcs)]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("the 2 det 1|dog 3 nsubj 2|chased 0 ROOT -3|red 5 amod 2|cars 3 dobj 2", ["red cars"]),
        ("the 2 det 1|dog 3 nsubj 2|chased 0 ROOT -3|red 5 amod -1|cars 3 dobj 2", []),
        ("we 2 nsubj 0|lost 0 ROOT 3|my 4 poss 0|card 2 dobj 3|today 2 npadvmod -1|. 2 punct 1", ["lost my card"]),
        ("tea 0 root -9|, 5 punct 1|and 5 cc 1|hot 5 amod 1|soup 1 conj 1|! 5 punct 1", ["hot soup"]),
        ("oil 2 compound 1|prices 0 ROOT 1|and 2 cc -9|oil 5 compound 2|prices 2 conj 2", ["oil prices"]),
        ("a 3 det 0|small 3 amod 1|fish 0 ROOT 2|" + "|".join(f"w {n} dep 0" for n in range(3, 11)), ["a small fish"]),
    ],
)
def test_phrases_are_whole_constituents_that_add_to_their_words(rows, expected):
    assert phrases(rows) == expected


def test_the_tree_and_the_matrix_cover_several_sentences(predictor):
    (explanation,) = vlgbert.explain_texts(predictor, "The dog sleeps. The cat waits.")
    assert [arc["head"] for arc in explanation["arcs"]] == [2, 3, 0, 3, 6, 7, 0, 7]
    for arc, row in zip(explanation["arcs"], explanation["adjacency"], strict=True):
        assert sum(row) == pytest.approx(1, abs=1e-3) and row[arc["head"]] == pytest.approx(arc["confidence"], abs=1e-3)
    assert {"synset", "imagenet_classes", "neighbours"} < set(explanation["words"][1]["concept"])


def test_attention_maps_have_bertviz_s_shape(predictor):
    maps, tokens = vlgbert.attention_maps(predictor, TEXT)
    assert tokens == ["[CLS]", *TEXT.split(), "[SEP]"] and [tuple(layer.shape) for layer in maps] == [(1, 2, 7, 7)] * 2
    torch.testing.assert_close(maps[0].sum(-1), torch.ones(1, 2, 7))
    assert predictor.model.config._attn_implementation == "sdpa"


def test_the_terminal_gets_no_escape_codes(classifier, capsys):
    assert main(["explain", str(classifier), "the \x1b[2J dog \x9b31m\u202e sleeps\x07"]) == 0
    printed = capsys.readouterr().out
    assert r"\x1b[2J" in printed and not set(printed) & set("\x1b\x9b\x07\u202e") and "relevance propagation" in printed


def test_a_labelled_file_gets_an_overview_and_a_plain_one_each_row(classifier, tmp_path, capsys):
    path = toys.write_csv(tmp_path / "a.csv", [*toys.unseen_rows(30), ("the dog sleeps .", "tool")])
    assert main(["explain", str(classifier), str(path), "--json", "--html", str(tmp_path / "a.html")]) == 0
    overview = json.loads(capsys.readouterr().out)
    assert overview["confusion"] == [[10, 0, 0], [0, 10, 0], [1, 0, 10]]
    assert [(error["text"], error["true_label"]) for error in overview["errors"]] == [("the dog sleeps .", "tool")]
    assert set(overview["typical_phrases"]["food"][0]["text"].split()) & set(toys.NOUNS["food"])
    assert "Confusion matrix" in (tmp_path / "a.html").read_text()
    assert "dog sleeps" in str(vlgbert.explain_file(classifier, path))
    assert len(vlgbert.explain_file(classifier, path, overview=False, max_rows=4)) == 4


@pytest.mark.parametrize("rows", [toys.labelled_rows(12), [*toys.labelled_rows(6), *toys.unseen_rows(9)]])
def test_the_overview_opens_as_the_evaluation_s_page_does(predictor, tmp_path, rows):
    path = toys.write_csv(tmp_path / "a.csv", rows)
    pages = vlgbert.explain_file(predictor, path, max_rows=1).to_html(), vlgbert.evaluate(predictor, path).to_html()
    overview, evaluation = (page[page.index("<article>") : page.index("</table>")] for page in pages)
    assert overview == evaluation and "was trained on" in overview and "Confusion matrix" in overview


def tiny_classifier(folder, bert, kind, **sizes):
    torch.manual_seed(0)
    ids = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(toys.VOCABULARY), initializer_range=0.3, **ids, **toys.SIZES, **sizes
    )
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(std=0.3)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(bert, model_input_names=["input_ids", "attention_mask"]).save_pretrained(
        folder
    )
    return folder


@pytest.mark.parametrize(
    ("kind", "sizes", "method"),
    [
        ("bert", {}, "relevance"),
        ("distilbert", {"hidden_dim": 8}, "relevance"),
        ("modernbert", {"cls_token_id": 2, "sep_token_id": 3}, "relevance"),
        ("deberta-v2", {"pooler_hidden_size": 32}, "integrated_gradients"),
    ],
)
def test_relevance_gives_way_where_it_is_not_conserved(bert, tmp_path, capsys, kind, sizes, method):
    (chosen,), (asked,) = (
        vlgbert.explain_texts(tiny_classifier(tmp_path, bert, kind, **sizes), TEXT, method=name)
        for name in ("relevance", method)
    )
    assert chosen == asked and chosen["method"] == method
    assert ("not conserved" in capsys.readouterr().err) == (method != "relevance")


@pytest.mark.parametrize("method", ["relevance", "integrated_gradients"])
def test_nothing_that_meets_the_model_s_tensors_is_float64(predictor, method):
    class WithoutFloat64(TorchDispatchMode):
        """As on Apple's MPS. Captum's lists of steps begin as float64 on the CPU, which it allows."""

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            has_single = any(getattr(argument, "dtype", None) == torch.float32 for argument in args)
            assert not (has_single and getattr(result, "dtype", None) == torch.float64), function
            return result

    with WithoutFloat64():
        assert vlgbert.explain_texts(predictor, TEXT, method=method)[0]["label"] == "food"


def test_the_contrast_is_with_the_next_label_and_is_antisymmetric(predictor):
    (first,) = vlgbert.explain_texts(predictor, "the old dog sleeps")
    rival = sorted(first["probabilities"], key=first["probabilities"].get)[-2]
    (second,) = vlgbert.explain_texts(predictor, "the old dog sleeps", label=rival)
    assert (first["contrast"]["label"], second["contrast"]["label"]) == (rival, "animal")
    assert first["contrast"]["contributions"] == pytest.approx(
        [-x for x in second["contrast"]["contributions"]], abs=1e-4
    )
    assert f"Why animal and not {rival}:\n  For animal: dog +" in str(first)


def test_a_training_row_is_most_similar_to_itself_and_no_export_has_it(predictor, classifier, exported):
    text, label = toys.labelled_rows(240)[0]
    nearest = vlgbert.explain_texts(predictor, text)[0]["similar_rows"]
    assert nearest[0] == {"text": text, "label": label, "line": 2, "similarity": pytest.approx(1, abs=1e-2)}
    assert [row["label"] for row in nearest] == [label] * 3
    holders = [path for folder in (classifier, exported) for path in folder.glob("*") if path.is_file()]
    assert [path.name for path in holders if text.encode() in path.read_bytes()] == [".labelled_rows.safetensors"]
    assert ".*.safetensors" in (classifier / ".gitignore").read_text().splitlines()
