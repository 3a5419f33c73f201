"""Open a picture from a file or from a table's bytes."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from vlgbert.logs import log

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
MAX_PIXELS = 64_000_000
_MAX_LISTED_FILES = 20
# The levels of white in floating-point, 8-bit and 16-bit pictures.
_WHITES = (1, 255, 65535)


class Unreadable(Exception):
    """A picture or a video cannot be read. The message completes the sentence "Skipped 3 file(s) ..."."""


@dataclass(frozen=True)
class Picture:
    """A picture and its name in messages. `content` is its file, or the bytes that a table holds."""

    name: str
    content: Path | bytes

    def open(self) -> Image.Image:
        """Return the picture upright and in RGB, with a white background where it is transparent."""
        source = io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(source) as stored:
                if stored.width * stored.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                # Pillow reads a TIFF's unsigned 32 bits as signed ones.
                is_unsigned = getattr(stored, "tag_v2", {}).get(ExifTags.Base.SampleFormat, (1,)) == (1,)
                picture = ImageOps.exif_transpose(stored)
            if picture.mode[0] in "IF":  # Converting would clip all but the darkest greys to white.
                levels = np.asarray(picture)
                picture = _in_eight_bits(levels.view(np.uint32) if picture.mode == "I" and is_unsigned else levels)
            if picture.has_transparency_data:
                picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
            return picture.convert("RGB")
        except Image.DecompressionBombError as error:
            raise Unreadable(f"of over {MAX_PIXELS:,} pixels") from error
        except FileNotFoundError as error:
            raise Unreadable("that are missing") from error
        except (OSError, ValueError, SyntaxError) as error:
            raise Unreadable("that are not readable images") from error


def _in_eight_bits(levels: np.ndarray) -> Image.Image:
    """Return grey levels as an 8-bit picture.

    They are scaled by the standard range that they fit, or by their maximum if they fit none, as in a 12-bit scan.
    """
    levels = np.nan_to_num(levels.astype(np.float32), nan=0, posinf=0, neginf=0)
    levels -= min(levels.min(), 0)
    white = next((white for white in _WHITES if white / 8 <= levels.max() <= white), levels.max() or 1)
    return Image.fromarray((levels * (255 / white)).round().astype(np.uint8))


def report_skipped(problem: str, names: Sequence[str | Path]) -> None:
    """Warn of the files that were skipped because of `problem`, if there are any."""
    if names:
        more = f" and {len(names) - _MAX_LISTED_FILES:,} more" if len(names) > _MAX_LISTED_FILES else ""
        log.warning(f"Skipped {len(names):,} file(s) {problem}: {', '.join(map(str, names[:_MAX_LISTED_FILES]))}{more}")
