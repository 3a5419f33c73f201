"""Assemble the files that a Hugging Face Space needs, beside a classifier's own, to serve the live page."""

import re
from importlib.metadata import requires, version
from pathlib import Path

import yaml

from vlgbert.hub.folders import CARD
from vlgbert.hub.package import PACKAGE, package_files

# Named one by one, since a clone's root also holds whatever its owner put there.
_FOLDERS = (
    *("corpora", "hub", "grounding", "syntax", "inference", "reports", "multimodal", "training", "pretraining"),
    *("evaluation", "classification", "exporting", "explain", "serving"),
)
_SOURCES = ("__init__.py", "errors.py", "logs.py", "telemetry.py", "unused_flags.py", "*_vlgbert.py")
_SUFFIXES = (".py", ".html", ".css", ".md", ".txt", ".toml")
_APP = """import logging
import os

import vlgbert

logging.basicConfig()
logging.getLogger("vlgbert").setLevel(logging.INFO)
vlgbert.serve(".", host=os.getenv("GRADIO_SERVER_NAME", "0.0.0.0"), port=int(os.getenv("GRADIO_SERVER_PORT", "7860")))
"""


def _requirements(extras: list[str]) -> str:
    """Return the content of `requirements.txt`: the package's dependencies, with those of `extras`."""
    matches = (re.fullmatch(r'([^;]+)(?:; extra == "(\w+)")?', line) for line in requires("vlgbert") or ())
    return "".join(f"{match[1]}\n" for match in matches if match and match[2] in (None, *extras))


def space_files(name: str, license: str, is_export: bool) -> dict[str, Path | bytes]:
    """Return a Space's files by name. They include the package's source, so it serves the same page as `serve`."""
    candidates = package_files([*_SOURCES, *(f"{folder}/**/*" for folder in _FOLDERS)])
    sources = [path for path in candidates if path.suffix in _SUFFIXES]
    settings = {"title": name, "sdk": "gradio", "sdk_version": version("gradio"), "python_version": "3.12"}
    header = yaml.safe_dump({**settings, "app_file": "app.py", "license": license}, sort_keys=False, allow_unicode=True)
    return {
        **{f"vlgbert/{path.relative_to(PACKAGE).as_posix()}": path for path in sources},
        "app.py": _APP.encode(),
        "requirements.txt": _requirements(["serve", *["onnx"] * is_export]).encode(),
        CARD: f"---\n{header}---\n\nA VLG-BERT classifier's live page. `POST /predict` labels texts.\n".encode(),
    }
