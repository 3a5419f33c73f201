"""Declare settings as dataclass fields, and fill them from a recipe and the user's flags."""

import inspect
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import field, fields
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, TypeVar

from vlgbert.errors import VLGBertError, first_line

RECIPES = ("paper", "base", "laptop", "fast", "accurate", "multilingual", "visualbert", "videobert")
DEFAULT_RECIPE, SMALL_RECIPE = "base", "laptop"
_RECIPE_FOLDER = resources.files("vlgbert.training") / "recipes"
Settings = TypeVar("Settings")
Value = TypeVar("Value")


def flag(default: Value, description: str, *aliases: str) -> Value:
    """Return a dataclass field that is also a command-line flag, with `description` as its help."""
    return field(default=default, metadata={"help": description, "aliases": list(aliases)})


def load_recipe(recipe: str, stage: str) -> dict[str, Any]:
    """Return a recipe's settings for one stage: those of `defaults.toml`, with the recipe's differences applied.

    Args:
        recipe: The name of a built-in recipe, or the path of a TOML file of the same form.
        stage: The table to read: "pretrain", "pairs" or "finetune".
    """
    if recipe not in RECIPES and not Path(recipe).is_file():
        raise VLGBertError(f"--recipe must be one of {', '.join(RECIPES)} or a TOML file, not {recipe!r}.")
    tables = _read_toml(_RECIPE_FOLDER / f"{recipe}.toml" if recipe in RECIPES else Path(recipe))
    default_tables = _read_toml(_RECIPE_FOLDER / "defaults.toml")
    differences = dict(tables.get(stage, {}))
    defaults = _without(default_tables[stage], differences.pop("unset", []), recipe)
    if stage not in _without(default_tables, tables.get("unset", []), recipe):
        return differences
    return {**defaults, **differences}


def _read_toml(file: Traversable) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise VLGBertError(f"{file} is not a TOML recipe: {first_line(error)}") from error


def _without(defaults: Mapping[str, Any], unset: object, recipe: str) -> dict[str, Any]:
    """Return the defaults that a recipe's `unset` list leaves in force."""
    if not isinstance(unset, list) or any(name not in list(defaults) for name in unset):
        raise VLGBertError(f"{recipe}: unset must be a list of names from {', '.join(defaults)}, not {unset!r}.")
    return {name: value for name, value in defaults.items() if name not in unset}


def given_settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings among a training function's arguments. One that is None is left to the recipe."""
    named = {name: value for name, value in arguments.items() if name not in ("output_dir", "recipe", "training_args")}
    return {**{name: value for name, value in named.items() if value is not None}, **arguments["training_args"]}


def setting_names(classes: Sequence[type]) -> set[str]:
    """Return the names of the settings that these dataclasses declare."""
    return {setting.name for cls in classes for setting in fields(cls) if setting.init}


def check_names(classes: Sequence[type], settings: Mapping[str, object]) -> None:
    """Refuse any setting that none of the dataclasses declares."""
    if unknown := sorted(set(settings) - setting_names(classes)):
        raise VLGBertError(f"Unknown setting(s): {', '.join(unknown)}. See --help-all.")


def fill(cls: type[Settings], settings: Mapping[str, object]) -> Settings:
    """Return an instance of a dataclass, built from those settings that name its fields."""
    try:
        return cls(**{name: settings[name] for name in inspect.signature(cls).parameters if name in settings})
    except ValueError as error:  # TrainingArguments raises this for a combination that it does not allow.
        raise VLGBertError(first_line(error)) from error
