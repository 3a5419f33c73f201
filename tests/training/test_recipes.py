"""A recipe holds its differences from one file of defaults."""

import tomllib

import pytest
import toys

import vlgbert
from vlgbert.training.flags import RECIPES, load_recipe

FOLDER = toys.ROOT / "training/recipes"
DEFAULTS = tomllib.loads((FOLDER / "defaults.toml").read_text())


@pytest.fixture
def recipe_file(tmp_path):
    def write(text):
        (tmp_path / "mine.toml").write_text(text)
        return str(tmp_path / "mine.toml")

    return write


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_built_in_recipe_repeats_no_default(recipe):
    tables = tomllib.loads((FOLDER / f"{recipe}.toml").read_text())
    for stage, defaults in DEFAULTS.items():
        assert not [name for name, value in tables.get(stage, {}).items() if defaults.get(name) == value]


def test_a_recipe_overrides_and_unsets_defaults(recipe_file):
    recipe = recipe_file("unset = ['pairs']\n[pretrain]\nunset = ['tag_weight']\nlearning_rate = 0.5\nmu = 2")
    expected = {**DEFAULTS["pretrain"], "learning_rate": 0.5, "mu": 2}
    del expected["tag_weight"]
    assert load_recipe(recipe, "pretrain") == expected
    assert load_recipe(recipe, "pairs") == {}
    assert load_recipe(recipe, "finetune") == DEFAULTS["finetune"]


@pytest.mark.parametrize("text", ["[pretrain]\nunset = ['tag_wieght']", "unset = 'pairs'", "unset = ['tag_weight']"])
def test_a_mistake_in_unset_is_refused(recipe_file, text):
    with pytest.raises(vlgbert.VLGBertError, match="mine.toml: unset must be a list of names from"):
        load_recipe(recipe_file(text), "pretrain")


@pytest.mark.parametrize("unset", ["", "unset = ['visual_share']"])
def test_a_user_s_recipe_grounds_through_the_visual_head(recipe_file, pretraining, table_folder, tmp_path, unset):
    recipe = recipe_file(f"[pretrain]\n{unset}\nmax_steps = 1")
    vlgbert.pretrain(tmp_path / "out", **{**pretraining, "recipe": recipe, "grounding": str(table_folder)})
    model = vlgbert.Predictor(tmp_path / "out")
    assert "visual" in model.stored.heads and len(model.tokenizer) == len(toys.VOCABULARY)
