"""Find and open a user's images of ImageNet classes."""

import glob
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from vlgbert.corpora.pictures import Picture, Unreadable, report_skipped
from vlgbert.errors import VLGBertError
from vlgbert.grounding.imagenet_classes import matching_classes
from vlgbert.logs import progress


def find_images(folder: Path, imagenet_ids: Sequence[str]) -> list[tuple[Path, str]]:
    """Return each file under `folder` with its ImageNet id.

    A file's class is that of the nearest folder that names one, or else the id that its file name starts with.
    """
    if not folder.is_dir():
        raise VLGBertError(f"--images {folder} is not a folder.")
    # Unlike pathlib, glob follows linked folders and skips hidden files.
    relative_paths = sorted(Path(name) for name in glob.glob("**", root_dir=folder, recursive=True))
    names_by_path = {
        folder / path: [*reversed(path.parts[:-1]), path.stem.split("_")[0]]
        for path in relative_paths
        if (folder / path).is_file()
    }
    names = sorted({name for path_names in names_by_path.values() for name in path_names})
    matches = zip(names, matching_classes(names, imagenet_ids), strict=True)
    class_by_name = {name: ids[0] for name, ids in matches if len(ids) == 1}
    class_by_path = {
        path: next((class_by_name[name] for name in path_names if name in class_by_name), None)
        for path, path_names in names_by_path.items()
    }
    if not any(class_by_path.values()):
        raise VLGBertError(
            f"No file in {folder} belongs to one of the model's classes. Name folders by WordNet id or class "
            "(n01443537/, goldfish/), or start file names with the id (n01443537_1.jpg)."
        )
    unmatched = [path for path, imagenet_id in class_by_path.items() if not imagenet_id]
    report_skipped("that do not name exactly one of the model's classes", unmatched)
    return [(path, imagenet_id) for path, imagenet_id in class_by_path.items() if imagenet_id]


def open_images(files: Sequence[tuple[Path, str]]) -> Iterator[tuple[Image.Image, str]]:
    """Yield each readable file as an upright RGB image with its ImageNet id, and then report the unreadable ones."""
    skipped = defaultdict(list)
    for path, imagenet_id in progress(files, "Images", "images"):
        try:
            yield Picture(str(path), path).open(), imagenet_id
        except Unreadable as problem:
            skipped[str(problem)].append(path)
    for reason, paths in skipped.items():
        report_skipped(reason, paths)
