"""Pictures and videos with their texts: from a folder, a table, COCO's captions or a Hub dataset."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from vlgbert.corpora import pictures, tables
from vlgbert.corpora.cells import name_key
from vlgbert.corpora.columns import as_text
from vlgbert.corpora.files import Paths, as_list, expand, read_lines, split_named_in, suffix, visible_files
from vlgbert.corpora.labels.structures import unprinted
from vlgbert.corpora.pictures import Picture, report_skipped
from vlgbert.errors import VLGBertError, first_line
from vlgbert.logs import log
from vlgbert.multimodal import videos
from vlgbert.multimodal.videos import Video

_MEDIA = (*pictures.SUFFIXES, *videos.SUFFIXES)
_IMAGE_NAMES = (
    "image",
    "file_name",
    "filename",
    "image_path",
    "img",
    "jpg",
    "picture",
    "photo",
    "video",
    "path",
    "file",
)
_CAPTION_NAMES = ("caption", "captions", "text", "texts", "sentence", "sentences", "description", "comment", "txt")


@dataclass
class Pair:
    """`times` says when each text of a video is said. Pictures with one `video_id` are its frames, in order."""

    seen: Picture | Video
    texts: list[str]
    times: list[tuple[float, float]] | None = None
    video_id: str | None = None


@dataclass
class PairReader:
    """Of a folder's or a dataset's splits, it reads `split`: `"train"`, `"dev"`, `"test"`, or with None all."""

    split: str | None = None
    image_column: str | None = None
    caption_column: str | None = None
    needs_texts: bool = True

    def read(self, sources: Paths) -> Iterator[Pair]:
        for source in map(str, as_list(sources)):
            if Path(source).is_dir():
                yield from self._folder(Path(source))
            elif (
                Path(source).exists()
                or suffix(source) in (*tables.SUFFIXES, *_MEDIA)
                or re.search(r"^[./]|\*|/$", source)
            ):
                yield from self._files(expand(source, (*tables.SUFFIXES, *_MEDIA)))
            else:
                yield from self._dataset(source)

    def _of_split(self, source: str | Path, names: Sequence[str]) -> Sequence[str]:
        splits = list(map(split_named_in, names))
        if self.split is None or len(set(splits) - {None}) < 2:
            return names
        if self.split not in splits:
            raise VLGBertError(f"{source} has several splits, and no {self.split} split. Name the file to read.")
        return [name for name, split in zip(names, splits, strict=True) if split == self.split]

    def _folder(self, folder: Path) -> Iterator[Pair]:
        files = visible_files(folder)
        listings = [file for file in files if suffix(file) in tables.SUFFIXES]
        loose = [file for file in files if suffix(file) in (videos.SUFFIXES if self.needs_texts else _MEDIA)]
        metadata = [file for file in listings if file.name.lower().startswith("metadata.")]
        if not (chosen := (metadata or loose if self.needs_texts else loose) or listings):
            wanted = "metadata.csv or metadata.jsonl, table of pictures, or video" if self.needs_texts else "picture"
            raise VLGBertError(f"{folder} holds no {wanted}.")
        if chosen is loose and not self.needs_texts:
            report_skipped("of no known kind of picture", sorted({*files} - {*loose, *listings}))
        # The name of a video says nothing of splits, though its folder's may.
        parts = [str((file.parent if chosen is loose else file).relative_to(folder)) for file in chosen]
        kept = set(self._of_split(folder, parts))
        return self._files([file for file, part in zip(chosen, parts, strict=True) if part in kept])

    def _files(self, files: Sequence[Path]) -> Iterator[Pair]:
        silent = []
        for file in files:
            if suffix(file) not in _MEDIA:
                yield from self._listing(file)
            elif not self.needs_texts:
                yield Pair(_seen(str(file), file), [])
            elif cues := _subtitles(file):
                yield Pair(_seen(str(file), file), [cue.text for cue in cues], [cue[1:] for cue in cues])
            else:
                silent.append(file)
        report_skipped("with no subtitles beside them, as NAME.vtt or NAME.srt", silent)

    def _listing(self, file: Path) -> Iterator[Pair]:
        if coco := _coco(file):
            return iter(coco)
        named = list(filter(None, [self.image_column, self.caption_column]))
        return self._rows(tables.open_table(file, [*_IMAGE_NAMES, *_CAPTION_NAMES], named=named), file.parent)

    def _dataset(self, name: str) -> Iterator[Pair]:
        splits = tables.load_hub_dataset(name)
        for split in self._of_split(name, list(splits)):
            # As plain Arrow, a picture stays bytes, so one that is broken cannot end the reading.
            batches = splits[split].with_format("arrow").iter(32)
            rows = enumerate((row for batch in batches for row in batch.to_pylist()), start=1)
            yield from self._rows(tables.Table(f"{name} ({split})", [], rows), Path())

    def _rows(self, table: tables.Table, folder: Path) -> Iterator[Pair]:
        image = _column(table, self.image_column, _IMAGE_NAMES, "image")
        captions = _caption_columns(table, self.caption_column, image) if self.needs_texts else []
        video = table.column("video_id") if table.has(["video_id"]) else None
        for number, row in table.rows:
            cell = row.get(image)
            content, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
            if not isinstance(content, bytes):
                path = as_text(path or content).strip().replace("\\", "/")
                content = folder / path if path else b""
            texts = [text for column in table.expand(captions) for text in _texts(row.get(column))]
            seen = _seen(path or f"{table.source}, line {number}", content)
            yield Pair(seen, texts, video_id=as_text(row.get(video)) or None if video else None)


def _seen(name: str, content: Path | bytes) -> Picture | Video:
    is_video = isinstance(content, Path) and suffix(content) in videos.SUFFIXES
    return Video(name, Path(str(content))) if is_video else Picture(name, content)


def _column(table: tables.Table, given: str | None, names: Sequence[str], part: str) -> str:
    if not table.sample:
        raise VLGBertError(f"{table.source} holds no rows.")
    if found := given or next((name for name in names if table.has([name])), None):
        return table.column(found)
    raise VLGBertError(f"{table.source}: which of {table.columns} holds the {part}? Name it with --{part}_column.")


def _caption_columns(table: tables.Table, given: str | None, image: str) -> list[str]:
    numbered = [column for column in table.columns if re.fullmatch(r"caption_?\d+", name_key(column))]
    others = [column for column in table.columns if column != image]
    if given or not numbered:
        return [_column(table, given, [*_CAPTION_NAMES, *others * (len(others) == 1)], "caption")]
    return numbered


def _texts(cell: object) -> list[str]:
    if isinstance(cell, str) and cell.startswith(("['", '["')):
        cell = unprinted(cell)
    if isinstance(cell, dict):  # As in Karpathy's splits.
        cell = cell.get("raw") or cell.get("caption") or cell.get("text")
    if isinstance(cell, list):
        return [text for item in cell for text in _texts(item)]
    return [text] if (text := " ".join(as_text(cell).split())) else []


def _subtitles(video: Path) -> list[videos.Cue]:
    """Of the same name, or with English's code before the extension."""
    endings = (f"{code}{kind}" for code in ("", ".en", ".en-US", ".en-GB", ".eng") for kind in videos.SUBTITLES)
    names = (video.with_name(video.stem + own) for ending in endings for own in (ending, ending.upper()))
    return videos.read_cues(found) if (found := next(filter(Path.is_file, names), None)) else []


def _coco(file: Path) -> list[Pair] | None:
    if suffix(file) != ".json":
        return None
    try:
        document = json.loads("".join(read_lines(file, tables.MAX_JSON_CHARS)))
    except (ValueError, RecursionError):  # The reader of tables says where.
        return None
    if not isinstance(document, dict) or not {"images", "annotations"} <= set(document):
        return None
    captions: dict[object, list[str]] = defaultdict(list)
    try:
        for annotation in document["annotations"]:
            captions[annotation["image_id"]] += _texts(annotation["caption"])
        names = {image["id"]: str(image["file_name"]) for image in document["images"]}
    except (KeyError, TypeError) as error:
        raise VLGBertError(f"{file} is not COCO's captions: a record lacks {first_line(error)}.") from error
    if unlisted := set(captions) - set(names):
        log.warning(f"{file}: {len(unlisted):,} image id(s) have captions, but are not among its images.")
    # COCO keeps annotations/captions_val2017.json beside val2017/.
    split, roots = file.name.split(".")[0].rpartition("_")[2], (file.parent, file.resolve().parent.parent)
    places = [root / inner for root in roots for inner in ("", "images", split, f"images/{split}")]
    place = next((place for name in names.values() for place in places if (place / name).is_file()), None)
    if place is None:
        raise VLGBertError(f"{file}: its pictures are not beside it, or in images/ or {split}/ there or one folder up.")
    return [Pair(Picture(name, place / name), captions[image_id]) for image_id, name in names.items()]
