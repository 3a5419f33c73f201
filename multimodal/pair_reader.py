"""Read pictures and videos with their texts from folders, tables, COCO's caption files and Hub datasets."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from vlgbert.corpora import pictures, tables
from vlgbert.corpora.cells import name_key
from vlgbert.corpora.columns import as_text
from vlgbert.corpora.files import Paths, as_list, expand, split_named_in, suffix, visible_files
from vlgbert.corpora.formats.hub_datasets import load_hub_dataset
from vlgbert.corpora.pictures import Picture, report_skipped
from vlgbert.corpora.records import Table
from vlgbert.errors import VLGBertError
from vlgbert.multimodal import videos
from vlgbert.multimodal.caption_formats import captions_in, read_coco
from vlgbert.multimodal.subtitles import subtitles_of
from vlgbert.multimodal.videos import Video

_MEDIA_SUFFIXES = (*pictures.SUFFIXES, *videos.SUFFIXES)
_IMAGE_COLUMNS = (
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
_CAPTION_COLUMNS = ("caption", "captions", "text", "texts", "sentence", "sentences", "description", "comment", "txt")


@dataclass
class Pair:
    """A picture or a video with its texts.

    Attributes:
        times: For a video, the start and end of each text in seconds.
        video_id: Pictures with the same id are the frames of one video, in order.
    """

    media: Picture | Video
    texts: list[str]
    times: list[tuple[float, float]] | None = None
    video_id: str | None = None


@dataclass
class PairReader:
    """Reads pairs from any supported source.

    Attributes:
        split: Which split to read from a source that has several: `"train"`, `"dev"`, `"test"`, or None for all.
        needs_texts: If false, captions are not read, and pictures need none.
    """

    split: str | None = None
    image_column: str | None = None
    caption_column: str | None = None
    needs_texts: bool = True

    def read(self, sources: Paths) -> Iterator[Pair]:
        """Yield the pairs of each folder, file, glob pattern or Hub dataset in turn."""
        suffixes = (*tables.SUFFIXES, *_MEDIA_SUFFIXES)
        for source in map(str, as_list(sources)):
            looks_like_a_path = suffix(source) in suffixes or re.search(r"^[./]|\*|/$", source)
            if Path(source).is_dir():
                yield from self._read_folder(Path(source))
            elif Path(source).exists() or looks_like_a_path:
                yield from self._read_files(expand(source, suffixes))
            else:
                yield from self._read_dataset(source)

    def _in_split(self, source: str | Path, names: Sequence[str]) -> Sequence[str]:
        """Return the names that belong to the wanted split, or all of them unless they mention several splits."""
        splits = list(map(split_named_in, names))
        if self.split is None or len(set(splits) - {None}) < 2:
            return names
        if self.split not in splits:
            raise VLGBertError(f"{source} has several splits, and no {self.split} split. Name the file to read.")
        return [name for name, split in zip(names, splits, strict=True) if split == self.split]

    def _read_folder(self, folder: Path) -> Iterator[Pair]:
        """Read a folder's metadata files if texts are needed, or else its media files, or else its other tables."""
        files = visible_files(folder)
        listings = [file for file in files if suffix(file) in tables.SUFFIXES]
        metadata = [file for file in listings if file.name.lower().startswith("metadata.")] if self.needs_texts else []
        media = [file for file in files if suffix(file) in (videos.SUFFIXES if self.needs_texts else _MEDIA_SUFFIXES)]
        chosen = metadata or media or listings
        if not chosen:
            wanted = "metadata.csv or metadata.jsonl, table of pictures, or video" if self.needs_texts else "picture"
            raise VLGBertError(f"{folder} holds no {wanted}.")
        if chosen is media and not self.needs_texts:
            report_skipped("of no known kind of picture", sorted({*files} - {*media, *listings}))
        # A media file's split is named by its folder, and never by its own name.
        names = [str((file.parent if chosen is media else file).relative_to(folder)) for file in chosen]
        kept = set(self._in_split(folder, names))
        return self._read_files([file for file, name in zip(chosen, names, strict=True) if name in kept])

    def _read_files(self, files: Sequence[Path]) -> Iterator[Pair]:
        without_subtitles = []
        for file in files:
            if suffix(file) not in _MEDIA_SUFFIXES:
                yield from self._read_listing(file)
            elif not self.needs_texts:
                yield Pair(_picture_or_video(str(file), file), [])
            elif cues := subtitles_of(file):
                yield Pair(
                    _picture_or_video(str(file), file),
                    [cue.text for cue in cues],
                    [(cue.start, cue.end) for cue in cues],
                )
            else:
                without_subtitles.append(file)
        report_skipped("with no subtitles beside them, as NAME.vtt or NAME.srt", without_subtitles)

    def _read_listing(self, file: Path) -> Iterator[Pair]:
        """Read a file that lists pictures: COCO's captions, or any table."""
        if coco := read_coco(file):
            return (Pair(picture, captions) for picture, captions in coco)
        named = list(filter(None, [self.image_column, self.caption_column]))
        return self._read_rows(tables.open_table(file, [*_IMAGE_COLUMNS, *_CAPTION_COLUMNS], named=named), file.parent)

    def _read_dataset(self, name: str) -> Iterator[Pair]:
        splits = load_hub_dataset(name)
        for split in self._in_split(name, list(splits)):
            # In Arrow format the pictures are not decoded, so a broken one does not stop the iteration.
            batches = splits[split].with_format("arrow").iter(32)
            rows = enumerate((row for batch in batches for row in batch.to_pylist()), start=1)
            yield from self._read_rows(Table(f"{name} ({split})", [], rows), Path())

    def _read_rows(self, table: Table, folder: Path) -> Iterator[Pair]:
        """Yield a pair for each row. A picture's cell holds its bytes, or its path relative to `folder`."""
        image_column = _find_column(table, self.image_column, _IMAGE_COLUMNS, "image")
        caption_columns = _caption_columns(table, self.caption_column, image_column) if self.needs_texts else []
        video_column = table.column("video_id") if table.has(["video_id"]) else None
        for number, row in table.rows:
            cell = row.get(image_column)
            content, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
            if not isinstance(content, bytes):
                path = as_text(path or content).strip().replace("\\", "/")
                content = folder / path if path else b""
            texts = [text for column in table.expand(caption_columns) for text in captions_in(row.get(column))]
            media = _picture_or_video(path or f"{table.source}, line {number}", content)
            video_id = as_text(row.get(video_column)) if video_column else None
            yield Pair(media, texts, video_id=video_id or None)


def _picture_or_video(name: str, content: Path | bytes) -> Picture | Video:
    is_video = isinstance(content, Path) and suffix(content) in videos.SUFFIXES
    return Video(name, Path(str(content))) if is_video else Picture(name, content)


def _find_column(table: Table, requested: str | None, usual_names: Sequence[str], kind: str) -> str:
    """Return the `requested` column, or else the first of the `usual_names` that the table has."""
    if not table.sample:
        raise VLGBertError(f"{table.source} holds no rows.")
    if column := requested or next((name for name in usual_names if table.has([name])), None):
        return table.column(column)
    raise VLGBertError(f"{table.source}: which of {table.columns} holds the {kind}? Name it with --{kind}_column.")


def _caption_columns(table: Table, requested: str | None, image_column: str) -> list[str]:
    """Return the `requested` column, or else the numbered caption columns, or else one that looks like captions."""
    numbered = [column for column in table.columns if re.fullmatch(r"caption_?\d+", name_key(column))]
    others = [column for column in table.columns if column != image_column]
    if requested or not numbered:
        usual_names = [*_CAPTION_COLUMNS, *others] if len(others) == 1 else _CAPTION_COLUMNS
        return [_find_column(table, requested, usual_names, "caption")]
    return numbered
