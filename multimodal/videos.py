"""Read a video's frames with PyAV, a few for each short clip."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from PIL import Image

from vlgbert.corpora.pictures import MAX_PIXELS, Unreadable
from vlgbert.errors import needing_extra

if TYPE_CHECKING:
    from av import VideoFrame

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ogv")
CLIP_SECONDS = 1.5
FRAMES_PER_CLIP = 3
MAX_HOURS = 6
_DEFAULT_FRAME_RATE = 25


def import_pyav() -> ModuleType:
    """Return the optional `av` module, or raise an error that says how to install it."""
    with needing_extra("video"):
        import av
    return av


@dataclass(frozen=True)
class Video:
    """A video file, and the name under which it is reported."""

    name: str
    content: Path

    def frames(self) -> Iterator[Image.Image]:
        """Yield the frame that is on screen at `FRAMES_PER_CLIP` evenly spaced times in each clip, turned upright."""
        av = import_pyav()
        interval = CLIP_SECONDS / FRAMES_PER_CLIP
        next_sample, on_screen = interval / 2, None
        try:
            # A playlist can pose as a video and list URLs, which must not be fetched.
            local_only = {"protocol_whitelist": "file"}
            with av.open(str(self.content.resolve()), options=local_only, metadata_errors="ignore") as file:
                start = (file.start_time or 0) / av.time_base
                stream = file.streams.video[0]
                for index, frame in enumerate(file.decode(stream)):
                    time = (
                        index / (stream.guessed_rate or _DEFAULT_FRAME_RATE)
                        if frame.time is None
                        else frame.time - start
                    )
                    if max(time, (file.duration or 0) / av.time_base) > MAX_HOURS * 3600:
                        raise Unreadable(f"of over {MAX_HOURS} hours")
                    while on_screen and next_sample < time:
                        yield _upright(on_screen)
                        next_sample += interval
                    on_screen = frame
        except (av.FFmpegError, IndexError) as error:
            raise Unreadable("that are not readable videos" if self.content.exists() else "that are missing") from error
        if on_screen is None:
            raise Unreadable("that are not readable videos")
        # The last frame is sampled if no other was, or if the next sample is less than half an interval after it.
        if next_sample < interval or next_sample < time + interval / 2:
            yield _upright(on_screen)


def _upright(frame: "VideoFrame") -> Image.Image:
    if frame.width * frame.height > MAX_PIXELS:
        raise Unreadable(f"of over {MAX_PIXELS:,} pixels")
    return frame.to_image().rotate(frame.rotation, expand=True)
