"""Settings as dataclass fields: a recipe gives defaults, and keyword arguments or flags override them."""

import tomllib
from dataclasses import field, fields
from importlib import resources
from pathlib import Path
from typing import Any

from vlgbert.errors import VLGBertError, first_line

RECIPES = ("paper", "base", "laptop")
DEFAULT_RECIPE = "base"


def flag(default: Any, description: str) -> Any:
    return field(default=default, metadata={"help": description})


def load_recipe(recipe: str, stage: str) -> dict[str, Any]:
    """The settings for `stage` from a built-in recipe, or from a TOML file of the same shape."""
    if recipe not in RECIPES and not Path(recipe).is_file():
        raise VLGBertError(f"--recipe must be one of {', '.join(RECIPES)} or a TOML file, not {recipe!r}.")
    source = resources.files("vlgbert.training") / "recipes" / f"{recipe}.toml" if recipe in RECIPES else Path(recipe)
    try:
        return tomllib.loads(source.read_text(encoding="utf-8-sig")).get(stage, {})
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise VLGBertError(f"{recipe} is not a TOML recipe: {first_line(error)}") from error


def fill(classes: tuple[Any, ...], settings: dict[str, Any]) -> list[Any]:
    """An instance of each dataclass, from the settings that name its fields."""
    names = [{found.name for found in fields(cls) if found.init} for cls in classes]
    if unknown := sorted(set(settings).difference(*names)):
        raise VLGBertError(f"Unknown setting(s): {', '.join(unknown)}. See --help.")
    try:
        return [
            cls(**{name: settings[name] for name in own & set(settings)})
            for cls, own in zip(classes, names, strict=True)
        ]
    except ValueError as error:  # How TrainingArguments refuses a combination.
        raise VLGBertError(first_line(error)) from error
