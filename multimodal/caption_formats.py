"""Read captions from a table's cell, and from COCO's caption files."""

import json
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from vlgbert.corpora.columns import as_text
from vlgbert.corpora.files import read_lines, suffix
from vlgbert.corpora.formats.json_records import MAX_JSON_CHARS
from vlgbert.corpora.labels.structures import parse_structure
from vlgbert.corpora.pictures import Picture
from vlgbert.errors import VLGBertError, first_line
from vlgbert.logs import log


def captions_in(cell: object) -> list[str]:
    """Return the captions in a cell, which may hold a text, a record, a list of either, or a printed list."""
    if isinstance(cell, str) and cell.startswith(("['", '["')):
        cell = parse_structure(cell)
    if isinstance(cell, dict):  # As in Karpathy's splits.
        cell = cell.get("raw") or cell.get("caption") or cell.get("text")
    if isinstance(cell, list):
        return [text for item in cell for text in captions_in(item)]
    text = " ".join(as_text(cell).split())
    return [text] if text else []


def read_coco(file: Path) -> list[tuple[Picture, list[str]]] | None:
    """Return each picture of a COCO caption file with its captions, or None if the file is in another format."""
    if suffix(file) != ".json":
        return None
    try:
        document = json.loads("".join(read_lines(file, MAX_JSON_CHARS)))
    except (ValueError, RecursionError):  # The file is then read as a table, whose reader names the faulty line.
        return None
    if not isinstance(document, dict) or not {"images", "annotations"} <= set(document):
        return None
    captions: dict[object, list[str]] = defaultdict(list)
    try:
        for annotation in document["annotations"]:
            captions[annotation["image_id"]] += captions_in(annotation["caption"])
        names = {image["id"]: str(image["file_name"]) for image in document["images"]}
    except (KeyError, TypeError) as error:
        raise VLGBertError(f"{file} is not a COCO caption file: a record lacks {first_line(error)}.") from error
    if unlisted := set(captions) - set(names):
        log.warning(f"{file}: {len(unlisted):,} image id(s) have captions, but are not among its images.")
    folder = _picture_folder(file, names.values())
    return [(Picture(name, folder / name), captions[image_id]) for image_id, name in names.items()]


def _picture_folder(file: Path, names: Collection[str]) -> Path:
    """Return the folder of a caption file's pictures. COCO keeps annotations/captions_val2017.json beside val2017/."""
    split = file.name.split(".")[0].rpartition("_")[2]
    roots = (file.parent, file.resolve().parent.parent)
    folders = [root / inner for root in roots for inner in ("", "images", split, f"images/{split}")]
    for name in names:
        for folder in folders:
            if (folder / name).is_file():
                return folder
    raise VLGBertError(
        f"{file}: its pictures are not beside it. Put them in its folder or the one above, "
        f"or in images/ or {split}/ inside either."
    )
