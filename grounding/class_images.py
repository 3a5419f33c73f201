"""Find and open a user's images of ImageNet classes."""

import glob
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from vlgbert.corpora.pictures import Picture, Unreadable, report_skipped
from vlgbert.errors import VLGBertError
from vlgbert.grounding.imagenet_classes import candidates
from vlgbert.logs import progress


def find_images(folder: Path, imagenet_ids: Sequence[str]) -> list[tuple[Path, str]]:
    """Each file with its class: that of the nearest folder that names one, else the id in its own name."""
    if not folder.is_dir():
        raise VLGBertError(f"--images {folder} is not a folder.")
    # Unlike pathlib, glob follows linked folders and passes over hidden files.
    relative = sorted(Path(name) for name in glob.glob("**", root_dir=folder, recursive=True))
    names_by_path = {
        folder / path: [*reversed(path.parts[:-1]), path.stem.split("_")[0]]
        for path in relative
        if (folder / path).is_file()
    }
    names = sorted({name for path_names in names_by_path.values() for name in path_names})
    class_of = {name: ids[0] for name, ids in zip(names, candidates(names, imagenet_ids), strict=True) if len(ids) == 1}
    found = {
        path: next((class_of[name] for name in path_names if name in class_of), None)
        for path, path_names in names_by_path.items()
    }
    if not any(found.values()):
        raise VLGBertError(
            f"No file in {folder} belongs to one of the model's classes. Name folders by WordNet id or class "
            "(n01443537/, goldfish/), or start file names with the id (n01443537_1.jpg)."
        )
    report_skipped("that name no single class of the model", [path for path, known in found.items() if not known])
    return [(path, known) for path, known in found.items() if known]


def open_images(files: Sequence[tuple[Path, str]]) -> Iterator[tuple[Image.Image, str]]:
    """Upright RGB pictures, whatever each file's mode and extension say."""
    skipped = defaultdict(list)
    for path, imagenet_id in progress(files, "Images", "images"):
        try:
            yield Picture(str(path), path).open(), imagenet_id
        except Unreadable as problem:
            skipped[str(problem)].append(path)
    for reason, paths in skipped.items():
        report_skipped(reason, paths)
