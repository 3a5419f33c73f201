"""In a user's process, the library logs, changes no shared setting, and bears several threads."""

import inspect
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import toys
from transformers import TrainingArguments

import vlgbert
from vlgbert.classification import finetune
from vlgbert.hub.stored import StoredModel
from vlgbert.pretraining import pretrain_settings
from vlgbert.training.flags import setting_names

QUIET_USER = """
import csv, json, logging, sys
import transformers, vlgbert
transformers.logging.disable_progress_bar()
records, limit = [], csv.field_size_limit()
logging.getLogger("vlgbert").addFilter(lambda record: records.append(record.getMessage()))
logging.getLogger("vlgbert").setLevel(logging.INFO)
vlgbert.finetune(sys.argv[1], **json.loads(sys.argv[2]))
assert any("3 classes" in record for record in records) and csv.field_size_limit() == limit
assert "vlgbert.cli.process" not in sys.modules
"""


def test_training_prints_nothing_and_leaves_the_process_alone(finetuning, tmp_path):
    done = toys.run("-c", QUIET_USER, tmp_path, json.dumps({**finetuning, "max_steps": 2, "disable_tqdm": False}))
    assert (done.stdout, done.stderr) == ("", "")


@pytest.mark.parametrize("model", ["classifier", "exported"])
def test_threads_get_the_answers_that_they_would_alone(model, request):
    predictor = vlgbert.Predictor(request.getfixturevalue(model))
    texts = ["the old dog sleeps . " * 20, "the [SEP] truck waits ."] * 4
    jobs = [lambda: predictor.predict(texts), lambda: predictor.parse(["the dog " + "-" * 55 + " sleeps"])]
    if model == "classifier":
        jobs += [
            lambda: vlgbert.explain_texts(predictor, texts[0]),
            lambda: vlgbert.attention_maps(predictor, texts[0])[1],
        ]
    alone = [job() for job in jobs]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda job: job(), jobs * 25)) == alone * 25


@pytest.mark.parametrize(
    ("function", "classes"), [(vlgbert.pretrain, pretrain_settings.SETTINGS), (vlgbert.finetune, finetune.SETTINGS)]
)
def test_a_training_function_names_exactly_the_fields_of_its_settings(function, classes):
    parameters = inspect.signature(function).parameters
    settings = set(parameters) - {"output_dir", "recipe", "training_args"}
    assert settings == setting_names([cls for cls in classes if cls is not TrainingArguments])
    assert {parameters[name].default for name in settings} == {None}  # Any other default would override the recipe.


def test_probe_names_its_settings():
    assert "pooling" in inspect.signature(vlgbert.probe).parameters


def test_a_stored_model_says_what_it_is(bert, pretrained, classifier, table_folder):
    found = [
        (stored.kind, stored.heads, stored.longest_input) for stored in map(StoredModel, (bert, pretrained, classifier))
    ]
    assert found == [
        ("encoder", set(), 64),
        ("encoder", {"syntax", "tags", "visual", "cls"}, 64),
        ("classifier", {"label", "syntax", "visual"}, 64),
    ]
    schema = StoredModel(classifier).schema
    assert (schema.classes, list(schema.label_columns)) == (("animal", "food", "tool"), ["label"])
    with pytest.raises(vlgbert.VLGBertError, match="holds a lookup table, not a model"):
        StoredModel(table_folder)
