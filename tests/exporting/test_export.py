import json
import re
import shutil

import conllu
import numpy as np
import onnx
import pytest
import torch
import toys
import transformers

import vlgbert
from vlgbert.cli.main import main
from vlgbert.exporting import graph

TEXTS = [text for text, _ in toys.labelled_rows(40, seed=2)] + ["", "dog", "the [SEP] cat", "the truck waits . " * 50]


def probabilities(predictor):
    return [top["score"] for row in predictor.predict(TEXTS, 3) for top in sorted(row["top"], key=str)]


def test_an_export_gives_its_source_s_probabilities_and_trees_at_any_size(exported, predictor):
    ours = vlgbert.Predictor(exported)
    assert probabilities(ours) == pytest.approx(probabilities(predictor), abs=1e-4)
    for texts in (TEXTS, ["dog"]):
        trees = [
            [(s["heads"], s["relations"]) for text in model.parse(texts) for s in text] for model in (ours, predictor)
        ]
        assert trees[0] == trees[1]


def test_the_commands_run_an_export_and_explain_asks_for_its_source(exported, tmp_path, capsys):
    (tmp_path / "a.txt").write_text("the old dog sleeps .\n")
    assert main(["predict", str(exported), str(tmp_path / "a.txt")]) == 0
    assert json.loads(capsys.readouterr().out)["label"] == "animal"
    assert main(["parse", str(exported), str(tmp_path / "a.txt")]) == 0
    assert [word["head"] for word in conllu.parse(capsys.readouterr().out)[0]] == [3, 3, 4, 0, 4]
    assert main(["explain", str(exported), "the dog"]) == 1 and "is an export" in capsys.readouterr().err


@pytest.fixture(scope="module", params=["installed", "1.0"])
def tokenizers_path(request, tmp_path_factory):
    """transformers holds tokenizers below 1.0, which a server's own install gets."""
    folder = tmp_path_factory.mktemp("tokenizers")
    install = ["-m", "pip", "install", "--no-deps", "--retries", 1, "--target", folder, "tokenizers>=1"]
    if request.param == "1.0" and toys.run(*install, check=False).returncode:
        pytest.skip("pip cannot fetch tokenizers 1.0")
    return str(folder)


@pytest.mark.parametrize("page", ["card", "docs"])
def test_the_snippets_need_only_onnxruntime_and_tokenizers(exported, predictor, page, tokenizers_path):
    text = (exported / "README.md" if page == "card" else toys.ROOT / "docs/speed.md").read_text(encoding="utf-8")
    barred = "import sys; sys.modules.update(dict.fromkeys(['torch', 'transformers', 'vlgbert', 'onnx']))\n"
    script = barred + next(code for code in re.findall("```python\n(.*?)```", text, re.DOTALL) if "onnxruntime" in code)
    # Without -B, the snippet's import would leave bytecode in a folder that other tests list.
    printed = toys.run("-B", "-c", script, cwd=exported, PYTHONPATH=tokenizers_path).stdout
    assert printed.split()[0] == predictor.predict("The old dog stole a banana from the kitchen.")[0]["label"]


@pytest.mark.parametrize("command", ["predict", "parse"])
def test_an_export_needs_only_the_light_install(exported, classifier, command, tokenizers_path, tmp_path, capsys):
    heavy = ["torch", "transformers", "spacy", "datasets", "scipy", "sklearn", "nltk", "pyarrow", "jinja2", "onnx"]
    script = f"import sys; sys.modules.update(dict.fromkeys({heavy})); from vlgbert.cli.main import main; exit(main())"
    file = toys.write_csv(tmp_path / "a.csv", [*toys.labelled_rows(5), ("the [SEP] cat. " * 50, "")])
    assert main([command, str(exported), str(file)]) == 0
    light = toys.run("-c", script, command, exported, file, PYTHONPATH=tokenizers_path).stdout
    # The two processes may use different numbers of threads, which round a score's last digits differently.
    ours, theirs = (re.split(r"(?<=score.: )([\d.e-]+)", output) for output in (light, capsys.readouterr().out))
    assert ours[::2] == theirs[::2] and list(map(float, ours[1::2])) == pytest.approx(list(map(float, theirs[1::2])))
    assert "needs the package" in toys.run("-c", script, command, classifier, file, check=False).stderr


def test_an_export_still_offers_transformers_configuration_and_tokenizer(exported, predictor):
    ours = vlgbert.Predictor(exported)
    assert ours.config.id2label == predictor.config.id2label and ours.tokenizer.tokenize("can't") == [
        "c",
        "##a",
        "n",
        "'",
        "t",
    ]


def test_every_head_is_an_ordinary_output_and_those_that_format_1_stored_apart_still_open(bert, exported, tmp_path):
    def output_names(folder):
        return [output.name for output in onnx.load(folder / "model.onnx").graph.output]

    assert output_names(exported) == ["logits", "arc_logits", "relation_ids", "visual"]
    torch.manual_seed(0)
    heads = {"extra_heads": ["tags", "visual"], "word_tags": {"upos": ["DET", "NOUN", "VERB"]}}
    vlgbert.VLGBertForSyntaxPrediction.from_pretrained(bert, **heads).save_pretrained(tmp_path / "source")
    vlgbert.VLGBertTokenizer.from_pretrained(bert).save_pretrained(tmp_path / "source")
    assert vlgbert.export(tmp_path / "source", new := tmp_path / "new")["same_tags"] > 0.99
    assert output_names(new) == ["arc_logits", "tag_logits", "visual"] and not list(new.glob("*.pb"))

    old, model = shutil.copytree(new, tmp_path / "old"), onnx.load(new / "model.onnx")
    for name in ("visual-output.pb", "tags-output.pb"):
        declaration = onnx.ModelProto(graph=onnx.GraphProto(output=[model.graph.output.pop()]))
        (old / name).write_bytes(declaration.SerializeToString())
    onnx.save(model, old / "model.onnx")
    from_new, from_old = vlgbert.Predictor(new), vlgbert.Predictor(old)
    assert from_old.parse(TEXTS[0])[0][0]["upos"] == from_new.parse(TEXTS[0])[0][0]["upos"]
    assert from_old.embed(TEXTS[:3], "visual") == pytest.approx(from_new.embed(TEXTS[:3], "visual"), abs=1e-6)
    (old / "visual-output.pb").unlink()
    with pytest.raises(vlgbert.VLGBertError, match="lacks its visual-output.pb"):
        vlgbert.Predictor(old).embed("dog", "visual")


def test_the_graph_holds_no_local_path(exported):
    assert b"modeling_vlgbert.py" not in (exported / "model.onnx").read_bytes()


def test_int8_of_a_parser_is_checked_on_the_user_s_file(pretrained, tmp_path, caplog):
    file = toys.write_csv(tmp_path / "a.csv", toys.labelled_rows(30))
    check = vlgbert.export(pretrained, tmp_path / "out", int8=True, check_file=file)
    assert "pre-processing" not in caplog.text
    assert check["texts"] == 30 and check["same_heads"] > 0.98 and check["largest_arc_difference"] > 1e-6
    assert b"QAttention" in (tmp_path / "out/model.onnx").read_bytes()
    with pytest.raises(vlgbert.VLGBertError, match="not a classifier"):
        vlgbert.Predictor(tmp_path / "out").predict("dog")


def test_an_int8_export_scores_each_text_alone_and_has_its_own_calibration(classifier, tmp_path):
    vlgbert.export(classifier, folder := tmp_path / "out", int8=True)
    ours = vlgbert.Predictor(folder)
    assert ours.predict(TEXTS) == [ours.predict(text)[0] for text in TEXTS]
    assert ours.predict("the dog sleeps .", precision=0.9)[0]["label"] is None
    assert vlgbert.evaluate(folder, classifier.parent / "train.csv")["training_rows"] == 240

    logits, file = np.array(list(ours.logits(TEXTS))), toys.write_csv(tmp_path / "a.csv", toys.unseen_rows(60))
    visual = ours.embed("dog", "visual")
    first, second = (vlgbert.calibrate(folder, file)["temperature"] for _ in range(2))
    calibrated = vlgbert.Predictor(folder)
    assert np.array(list(calibrated.logits(TEXTS))) == pytest.approx(logits / first / second, abs=1e-3)
    assert first != pytest.approx(1, abs=0.02) and second == pytest.approx(1, abs=0.01)
    assert any(row["label"] for row in calibrated.predict(TEXTS, precision=0.9))
    assert calibrated.embed("dog", "visual") == pytest.approx(visual)


def test_int8_spares_a_layer_with_huge_activations(bert, tmp_path):
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(toys.VOCABULARY), initializer_range=0.1, **toys.SIZES)
    model = transformers.BertForSequenceClassification(config)
    layer = model.bert.encoder.layer[0]
    layer.intermediate.dense.bias.data[0], layer.output.dense.weight.data[:, 0] = 5000, 0
    model.save_pretrained(tmp_path / "source")
    transformers.AutoTokenizer.from_pretrained(bert).save_pretrained(tmp_path / "source")
    assert vlgbert.export(tmp_path / "source", tmp_path / "out", int8=True)["largest_score_difference"] < 0.01
    kinds = [node.op_type for node in onnx.load(tmp_path / "out/model.onnx").graph.node]
    assert kinds.count("MatMul") == 1 and kinds.count("QAttention") == config.num_hidden_layers


def test_another_architecture_and_regression(bert, tmp_path):
    config = transformers.DistilBertConfig(
        vocab_size=len(toys.VOCABULARY), dim=32, n_layers=1, n_heads=2, hidden_dim=8, num_labels=1
    )
    transformers.DistilBertForSequenceClassification(config).save_pretrained(tmp_path / "source")
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert, model_input_names=["input_ids", "attention_mask"])
    tokenizer.save_pretrained(tmp_path / "source")
    vlgbert.export(tmp_path / "source", tmp_path / "out")
    ours, theirs = ([row["score"] for row in vlgbert.Predictor(tmp_path / n).predict(TEXTS)] for n in ("out", "source"))
    assert ours == pytest.approx(theirs, abs=1e-6)


def test_a_graph_that_does_not_match_is_not_kept(classifier, exported, tmp_path, monkeypatch):
    model = vlgbert.Predictor(classifier).model
    model.classifier.weight.data *= 0.5
    model.save_pretrained(shutil.copytree(classifier, tmp_path / "changed"))
    monkeypatch.setattr(graph, "write_graph", lambda _, __, path, *___: shutil.copy(exported / "model.onnx", path))
    with pytest.raises(vlgbert.VLGBertError, match="does not match its source"):
        vlgbert.export(tmp_path / "changed", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_mistakes(classifier, exported, tmp_path):
    for source, output, message in (
        (classifier, classifier, "its own source"),
        (classifier, exported, "--overwrite"),
        (exported, tmp_path / "again", "is an export"),
    ):
        with pytest.raises(vlgbert.VLGBertError, match=message):
            vlgbert.export(source, output)
    (shutil.copytree(exported, tmp_path / "damaged") / "model.onnx").write_text("half")
    with pytest.raises(vlgbert.VLGBertError, match="export it again"):
        vlgbert.Predictor(tmp_path / "damaged")
