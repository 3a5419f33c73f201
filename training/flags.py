"""Settings as dataclass fields: a recipe gives defaults, and keyword arguments or flags override them."""

import inspect
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, fields
from importlib import resources
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from vlgbert.errors import VLGBertError, first_line

RECIPES = ("paper", "base", "laptop", "accurate", "multilingual", "visualbert", "videobert")
DEFAULT_RECIPE = "base"
Settings = TypeVar("Settings")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


def flag(default: Result, description: str, *aliases: str) -> Result:
    return field(default=default, metadata={"help": description, "aliases": list(aliases)})


def load_recipe(recipe: str, stage: str) -> dict[str, Any]:
    """The settings for `stage` from a built-in recipe, or from a TOML file of the same shape."""
    if recipe not in RECIPES and not Path(recipe).is_file():
        raise VLGBertError(f"--recipe must be one of {', '.join(RECIPES)} or a TOML file, not {recipe!r}.")
    source = resources.files("vlgbert.training") / "recipes" / f"{recipe}.toml" if recipe in RECIPES else Path(recipe)
    try:
        return tomllib.loads(source.read_text(encoding="utf-8-sig")).get(stage, {})
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise VLGBertError(f"{recipe} is not a TOML recipe: {first_line(error)}") from error


def given_settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings among a training function's arguments. One that is None is left to the recipe."""
    named = {name: value for name, value in arguments.items() if name not in ("output_dir", "recipe", "training_args")}
    return {**{name: value for name, value in named.items() if value is not None}, **arguments["training_args"]}


def check_names(classes: Sequence[type], settings: Mapping[str, object]) -> None:
    if unknown := sorted(set(settings).difference(own.name for cls in classes for own in fields(cls) if own.init)):
        raise VLGBertError(f"Unknown setting(s): {', '.join(unknown)}. See --help.")


def fill(cls: type[Settings], settings: Mapping[str, object]) -> Settings:
    """An instance of a dataclass, from those settings that name its fields."""
    try:
        return cls(**{name: settings[name] for name in inspect.signature(cls).parameters if name in settings})
    except ValueError as error:  # How TrainingArguments refuses a combination.
        raise VLGBertError(first_line(error)) from error


def taking(*classes: type) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Name the fields of `classes` in a function's signature. Their defaults, shown as `...`, are the recipe's."""

    def name_arguments(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = inspect.signature(function)
        *own, rest = signature.parameters.values()
        named = (given for cls in classes for given in inspect.signature(cls).parameters.values())
        keywords = [given.replace(kind=given.KEYWORD_ONLY, default=...) for given in named]
        vars(function)["__signature__"] = signature.replace(parameters=[*own, *keywords, rest])
        return function

    return name_arguments
