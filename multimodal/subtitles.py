"""Find a video's subtitles, and read them as timed texts."""

import html
import io
import re
from pathlib import Path
from typing import NamedTuple

from vlgbert.corpora.files import read_lines
from vlgbert.errors import VLGBertError
from vlgbert.multimodal.videos import import_pyav

_FORMAT_BY_SUFFIX = {".vtt": "webvtt", ".srt": "srt"}
_LANGUAGE_SUFFIXES = ("", ".en", ".en-US", ".en-GB", ".eng")
_MARKUP = re.compile(r"</?(?:[a-zA-Z][^<>]*|[\d:.]+)>|\{\\[^{}]*\}")


class Cue(NamedTuple):
    """One subtitle, with its start and end in seconds."""

    text: str
    start: float
    end: float


def subtitles_of(video: Path) -> list[Cue]:
    """Return the cues of the subtitle file beside a video, such as NAME.vtt or NAME.en.srt, if there is one."""
    endings = (language + extension for language in _LANGUAGE_SUFFIXES for extension in _FORMAT_BY_SUFFIX)
    paths = (video.with_name(video.stem + cased) for ending in endings for cased in (ending, ending.upper()))
    path = next(filter(Path.is_file, paths), None)
    return read_cues(path) if path else []


def read_cues(path: Path) -> list[Cue]:
    """Return the cues of a WebVTT or SubRip file as plain text."""
    av = import_pyav()
    content = io.BytesIO("".join(read_lines(path)).encode())
    cues: list[Cue] = []
    previous_lines: list[str] = []
    try:
        with av.open(content, format=_FORMAT_BY_SUFFIX[path.suffix.lower()]) as file:
            for packet in (packet for packet in file.demux() if packet.size):
                plain = html.unescape(_MARKUP.sub("", bytes(packet).decode()))
                lines = [" ".join(line.split()) for line in plain.splitlines() if line.strip()]
                start = float(packet.pts * packet.time_base)
                end = float((packet.pts + packet.duration) * packet.time_base)
                # In automatic subtitles, each cue begins by repeating the last line of the one before it.
                repeats_a_line = lines[:1] == previous_lines[-1:] and bool(cues) and start <= cues[-1].end + 0.1
                if text := " ".join(lines[1:] if repeats_a_line else lines):
                    cues.append(Cue(text, start, end))
                previous_lines = lines
    except av.FFmpegError as error:
        raise VLGBertError(f"{path} is not a readable file of subtitles.") from error
    return cues
