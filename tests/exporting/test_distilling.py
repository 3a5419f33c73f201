"""`export --layers`."""

import json

import onnx
import pytest
import torch
import toys

import vlgbert
from vlgbert.cli.main import main
from vlgbert.exporting import distilling, narrowing, verifying
from vlgbert.inference.encoding import encode_texts, padded_inputs, words_of
from vlgbert.training.batching import Collator


@pytest.fixture
def texts(tmp_path):
    (path := tmp_path / "texts.txt").write_text("\n".join(text for text, _ in toys.labelled_rows(400, seed=5)))
    return path


def test_one_layer_learns_the_labels_and_trees_of_two_from_unlabelled_texts(
    classifier, texts, tmp_path, capsys, monkeypatch
):
    measure = verifying._seconds

    def fixed_seconds(predictor, checked):
        measure(predictor, checked)
        return 2 if predictor.stored.kind == "export" else 5

    monkeypatch.setattr(verifying, "_seconds", fixed_seconds)
    flags = {"output_dir": tmp_path / "one", "layers": 1, "train_file": texts}
    assert main(["export", str(classifier), *toys.as_flags(flags)]) == 0
    check = json.loads(capsys.readouterr().out)
    assert check["texts"] == len(set(texts.read_text().splitlines())) // 10 and check["times_as_fast"] == 2.5
    assert check["same_labels"] > 0.9 and check["same_heads"] > 0.9 and "largest_visual_difference" in check
    made = vlgbert.Predictor(tmp_path / "one")
    assert made.config.num_hidden_layers == 1 and made.predict("the dog sleeps .")[0]["label"] == "animal"
    assert made.config.intermediate_size == toys.SIZES["intermediate_size"] // 3
    graph, width = onnx.load(tmp_path / "one/model.onnx").graph, toys.SIZES["hidden_size"]
    assert [node.op_type for node in graph.node].count("Attention") == 1
    shapes = [tuple(weight.dims) for weight in graph.initializer]
    assert (width, made.config.intermediate_size) in shapes and (width, toys.SIZES["intermediate_size"]) not in shapes
    assert "distilled into 1 narrower layer" in (tmp_path / "one/README.md").read_text()


def test_the_loss_is_zero_for_the_teacher_itself_and_training_lowers_it(pretrained, texts):
    source, lines = vlgbert.Predictor(pretrained), texts.read_text().splitlines()
    rows = encode_texts(source.tokenizer, lines[:20], with_offsets=True)[0]
    examples = [
        distilling.DistillationExample(row, words_of(text, row).positions)
        for text, row in zip(lines, rows, strict=False)
    ]

    def loss(student):
        term = distilling.ImitationTerm(student, source.model)
        batch = Collator(lambda rows: padded_inputs(source.tokenizer, [row.encoded for row in rows]), [term])(examples)
        return term.summed_loss(student(**batch), batch).item() / len(examples)

    assert loss(source.model) == pytest.approx(0, abs=1e-5)
    assert loss(distilling.distil(source, lines[20:], 1, 100)) < 0.8 * loss(distilling.with_layers(source.model, 1))


def test_a_kept_unit_takes_over_the_work_of_one_that_follows_it():
    into, out = torch.nn.Linear(4, 3), torch.nn.Linear(3, 1)
    out.weight.data, biases = torch.tensor([[2.0, 1.0, 3.0]]), into.bias.tolist()
    seen = torch.tensor([[1, 0.5, 0], [2, 1, 0], [0, 0, 2]])  # The second unit is half the first.
    narrowing._keep_units(into, out, seen.T @ seen, 2)
    assert out.weight[0].tolist() == pytest.approx([2.5, 3], abs=1e-3) and into.bias.tolist() == biases[::2]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"layers": 1, "train_file": None}, "go together"),
        ({"layers": None}, "go together"),
        ({"layers": 2}, "from 0 to 1"),
        ({"layers": 0, "int8": True}, "neither --int8 nor --plain"),
        ({"layers": 1, "max_steps": 0}, "at least 1"),
    ],
)
def test_bad_settings_are_refused(classifier, texts, tmp_path, settings, cause):
    with pytest.raises(vlgbert.VLGBertError, match=cause):
        vlgbert.export(classifier, tmp_path / "out", **{"train_file": texts, **settings})


def test_too_few_texts_and_a_check_file_that_is_the_training_file_are_refused(classifier, texts, tmp_path):
    with pytest.raises(vlgbert.VLGBertError, match="in --check_file too"):
        vlgbert.export(classifier, tmp_path / "out", layers=1, train_file=texts, check_file=texts)
    texts.write_text("the dog sleeps .\n" * 100)
    with pytest.raises(vlgbert.VLGBertError, match="1 different texts"):
        vlgbert.export(classifier, tmp_path / "out", layers=1, train_file=texts)
