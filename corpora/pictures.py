"""A picture wherever it is kept, and how it is opened."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps

from vlgbert.logs import log

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
MAX_PIXELS = 64_000_000
_NAMED = 20


class Unreadable(Exception):
    """Its text completes "Skipped 3 file(s) ..."."""


@dataclass(frozen=True)
class Picture:
    """`content` is a file, or the bytes that a table holds."""

    name: str
    content: Path | bytes

    def open(self) -> Image.Image:
        """Upright and in RGB, on white where it is transparent, whatever its mode and extension say."""
        source = io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(source) as stored:
                if stored.width * stored.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                picture = ImageOps.exif_transpose(stored)
            if picture.mode.startswith("I;16"):  # Converting would clip all but the darkest greys to white.
                picture = picture.convert("I").point(lambda level: level / 256)
            if picture.has_transparency_data:
                picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
            return picture.convert("RGB")
        except Image.DecompressionBombError as error:
            raise Unreadable(f"of over {MAX_PIXELS:,} pixels") from error
        except FileNotFoundError as error:
            raise Unreadable("that are missing") from error
        except (OSError, ValueError, SyntaxError) as error:
            raise Unreadable("that are not readable images") from error


def report_skipped(problem: str, names: Sequence[str | Path]) -> None:
    if names:
        more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
        log.warning(f"Skipped {len(names):,} file(s) {problem}: {', '.join(map(str, names[:_NAMED]))}{more}")
