"""The help of `pretrain` and `finetune` is short, leaves no flag out, and shows commands that work."""

import inspect
import re
import shlex

import pytest
import toys

import vlgbert
from vlgbert.classification import cached_encoder
from vlgbert.cli.main import main
from vlgbert.hub.stored import StoredModel
from vlgbert.pretraining import training_data
from vlgbert.training import flags

FLAG = r"(?<![\w-])--[\w-]+"
COMMANDS = pytest.mark.parametrize("command", ["pretrain", "finetune"])


def printed(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == 0
    return capsys.readouterr().out


@COMMANDS
def test_the_short_help_explains_a_few_flags_and_names_all_of_ours(command, capsys):
    text = printed(capsys, command, "--help")
    explained = re.findall(r"(?m)^  (--[\w-]+)", text[: text.index("example:")])
    assert len(text.splitlines()) <= 100 and explained[0] == "--recipe" and 12 <= len(explained) <= 16
    ours = set(inspect.signature(getattr(vlgbert, command)).parameters) - {"training_args"}
    assert {f"--{name}" for name in ours} <= set(re.findall(FLAG, text))
    assert "--adam_beta1" not in text


@COMMANDS
def test_the_full_help_explains_every_flag_of_the_short_one(command, capsys):
    short, full = printed(capsys, command, "--help"), printed(capsys, command, "--help-all")
    assert {*re.findall(FLAG, short), "--adam_beta1"} <= set(re.findall(FLAG, full))
    assert re.findall(r"(?m)^  (-[\w-]+)", full)[0] == "--recipe"


def test_a_negated_flag_says_what_it_turns_off(capsys):
    text = " ".join(printed(capsys, "finetune", "--help-all").split())
    first_words = dict(re.findall(r"--no_(\w+), --no-[\w-]+ (\w+)", text))
    assert (first_words.pop("first_fit"), first_words.pop("keep_syntax")) == ("Skip", "Drop")
    assert set(first_words.values()) == {"Turn"}


@pytest.fixture
def tiny_laptop_recipe(bert, tmp_path, monkeypatch):
    """Make `--recipe laptop` mean a tiny model, and shorten the built-in text."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(flags, "RECIPES", ())
    monkeypatch.setattr(training_data, "BUILT_IN_SENTENCES", 20)
    for name in ("_SENTENCES", "_HELD_OUT_SENTENCES"):
        monkeypatch.setattr(cached_encoder, name, 20)
    (tmp_path / "laptop").write_text(
        f"[pretrain]\nmodel_name_or_path = '{bert}'\ngrounding = 'none'\nmax_seq_length = 64\n[finetune]\nmax_steps = 2"
    )


def run_printed_flags(command, text):
    """Run a command with the flags in `text`, and return the heads of the model that it wrote."""
    arguments = shlex.split(text.replace("\\\n", ""))
    assert main([command, *arguments]) == 0
    return StoredModel(arguments[arguments.index("--output_dir") + 1]).heads


@pytest.mark.parametrize(
    ("script", "command", "head"),
    [("run_pretraining.py", "pretrain", "syntax"), ("run_classification.py", "finetune", "label")],
)
def test_a_bare_launch_prints_a_command_that_works(tiny_laptop_recipe, script, command, head):
    done = toys.run("-m", "accelerate.commands.launch", script, cwd=toys.ROOT)
    (printed_flags,) = re.findall(rf"(?m)^  accelerate launch {script} (.*)$", done.stdout)
    assert head in run_printed_flags(command, printed_flags)


@pytest.mark.parametrize(("command", "head"), [("pretrain", "syntax"), ("finetune", "label")])
def test_the_example_in_the_help_works(tiny_laptop_recipe, tmp_path, capsys, command, head):
    for name in ("train", "dev"):
        (tmp_path / f"{name}.conllu").write_text(toys.conllu(toys.sentences(12)))
    toys.write_csv(tmp_path / "tickets.csv", toys.labelled_rows(30))
    example = re.search(rf"(?s)example:\n  vlgbert {command} (.*?)\n\n", printed(capsys, command, "--help"))[1]
    assert head in run_printed_flags(command, example)
