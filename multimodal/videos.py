"""A video as clips of a few frames, and its subtitles as timed texts. PyAV reads both."""

import html
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image

from vlgbert.corpora.files import read_lines
from vlgbert.corpora.pictures import MAX_PIXELS, Unreadable
from vlgbert.errors import VLGBertError

if TYPE_CHECKING:
    from av import VideoFrame

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ogv")
SUBTITLES = {".vtt": "webvtt", ".srt": "srt"}
CLIP_SECONDS = 1.5
FRAMES_PER_CLIP = 3
MAX_HOURS = 6
_MARKUP = re.compile(r"</?(?:[a-zA-Z][^<>]*|[\d:.]+)>|\{\\[^{}]*\}")


class Cue(NamedTuple):
    text: str
    start: float
    end: float


def _pyav() -> ModuleType:
    try:
        import av
    except ImportError as error:
        raise VLGBertError('Reading video needs PyAV: pip install "vlgbert[video]".') from error
    return av


@dataclass(frozen=True)
class Video:
    name: str
    content: Path

    def frames(self) -> Iterator[Image.Image]:
        """What is on the screen at `FRAMES_PER_CLIP` even moments of each clip, upright."""
        av, apart = _pyav(), CLIP_SECONDS / FRAMES_PER_CLIP
        due, shown = apart / 2, None
        try:
            # A playlist may pose as a video, and name addresses to fetch.
            local_only = {"protocol_whitelist": "file"}
            with av.open(str(self.content.resolve()), options=local_only, metadata_errors="ignore") as file:
                start = (file.start_time or 0) / av.time_base
                for index, frame in enumerate(file.decode(stream := file.streams.video[0])):
                    time = index / (stream.guessed_rate or 25) if frame.time is None else frame.time - start
                    if max(time, (file.duration or 0) / av.time_base) > MAX_HOURS * 3600:
                        raise Unreadable(f"of over {MAX_HOURS} hours")
                    while shown and due < time:
                        yield _upright(shown)
                        due += apart
                    shown = frame
        except (av.FFmpegError, IndexError) as error:
            raise Unreadable("that are not readable videos" if self.content.exists() else "that are missing") from error
        if shown is None:
            raise Unreadable("that are not readable videos")
        if due < apart or due < time + apart / 2:
            yield _upright(shown)


def _upright(frame: "VideoFrame") -> Image.Image:
    if frame.width * frame.height > MAX_PIXELS:
        raise Unreadable(f"of over {MAX_PIXELS:,} pixels")
    return frame.to_image().rotate(frame.rotation, expand=True)


def read_cues(path: Path) -> list[Cue]:
    av = _pyav()
    content = io.BytesIO("".join(read_lines(path)).encode())
    cues: list[Cue] = []
    before: list[str] = []
    try:
        with av.open(content, format=SUBTITLES[path.suffix.lower()]) as file:
            for packet in (packet for packet in file.demux() if packet.size):
                plain = html.unescape(_MARKUP.sub("", bytes(packet).decode()))
                lines = [" ".join(line.split()) for line in plain.splitlines() if line.strip()]
                start, end = (float(at * packet.time_base) for at in (packet.pts, packet.pts + packet.duration))
                # Automatic subtitles roll: each cue begins with the line that the last one ended with.
                is_rolled = lines[:1] == before[-1:] and bool(cues) and start <= cues[-1].end + 0.1
                if text := " ".join(lines[is_rolled:]):
                    cues.append(Cue(text, start, end))
                before = lines
    except av.FFmpegError as error:
        raise VLGBertError(f"{path} is not a readable file of subtitles.") from error
    return cues
