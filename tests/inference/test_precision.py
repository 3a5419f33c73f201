"""bfloat16 where it is native, and threads for the cores that may be used."""

import os
import sys

import pytest
import toys

import vlgbert
from vlgbert.hub import loading
from vlgbert.hub.folders import read_manifest
from vlgbert.training.runs import Run


@pytest.fixture
def native(monkeypatch):
    def pretend(is_native):
        monkeypatch.setattr(loading, "has_bfloat16", lambda device: is_native)
        monkeypatch.setattr(loading, "_NARROWEST_IN_BFLOAT16", 0)

    return pretend


@pytest.mark.parametrize(
    ("is_native", "flags", "expected"), [(True, {}, "bfloat16"), (True, {"bf16": False}, "fp32"), (False, {}, "fp32")]
)
def test_training_takes_bfloat16_where_it_is_native_and_says_so(
    native, pretraining, tmp_path, capsys, is_native, flags, expected
):
    native(is_native)
    vlgbert.pretrain(tmp_path, **pretraining, **flags, max_steps=1)
    assert f"in {expected}." in capsys.readouterr().err and read_manifest(tmp_path)["hardware"].endswith(expected)


@pytest.mark.parametrize("began_native", [True, False])
def test_a_run_resumes_in_the_precision_that_it_began_with(native, pretraining, tmp_path, monkeypatch, began_native):
    settings = {**pretraining, "max_steps": 2, "save_steps": 1}
    native(began_native)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Run, "finishing", lambda *_, **__: 1 / 0)
        vlgbert.pretrain(tmp_path, **settings)
    native(not began_native)
    vlgbert.pretrain(tmp_path, **settings)
    assert read_manifest(tmp_path)["hardware"].endswith("bfloat16" if began_native else "fp32")


def test_labels_in_bfloat16_are_close_to_those_in_fp32_and_vectors_are_the_same(native, classifier, predictor, capsys):
    native(True)
    texts, halved = [text for text, _ in toys.labelled_rows(20)], vlgbert.Predictor(classifier)
    ours, exact = ([row["score"] for row in each.predict(texts)] for each in (halved, predictor))
    assert ours != exact and ours == pytest.approx(exact, abs=0.02) and "bfloat16" in capsys.readouterr().err
    assert halved.parse("the dog sleeps .")[0][0]["heads"] == predictor.parse("the dog sleeps .")[0][0]["heads"]
    assert (halved.embed(texts) == predictor.embed(texts)).all()
    assert vlgbert.Predictor(classifier, bf16=False).predict(texts) == predictor.predict(texts)


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-4), (True, 0.02)])
def test_texts_of_unlike_lengths_get_together_the_scores_that_they_get_alone(native, classifier, bf16, tolerance):
    native(True)
    texts, predictor = ["the dog", "a banana", "the old cat falls . " * 6], vlgbert.Predictor(classifier, bf16=bf16)
    alone = [predictor.predict(text)[0]["score"] for text in texts]
    assert [row["score"] for row in predictor.predict(texts)] == pytest.approx(alone, abs=tolerance)


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="needs a core to leave out")
@pytest.mark.parametrize(("asked", "expected"), [("", "1"), ("os.environ['OMP_NUM_THREADS'] = '2'", "2")])
def test_a_command_s_threads_follow_its_cores_unless_the_user_says(asked, expected):
    script = f"""
import os
del os.environ["OMP_NUM_THREADS"]
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
{asked}
from vlgbert.cli.process import share_cores
share_cores()
print(os.environ["OMP_NUM_THREADS"])
"""
    assert toys.run("-c", script).stdout.strip() == expected
