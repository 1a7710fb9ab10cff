"""Label tables and lists of images as text."""

import math
from pathlib import Path

from charset_normalizer import from_bytes

from unshift.errors import UnshiftError

MAX_TEXT_BYTES = 256 * 2**20

# What editors and Excel write. Among all code pages, a table with a few accents is too little to choose by.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_MOST_CHAOS = 0.2  # the library's own limit; past it, the text is in another code page


def read_text(path: Path, kind: str) -> str:
    if not path.is_file():
        raise UnshiftError(f"There is no {kind} at {path}.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UnshiftError(f"{path} is past the limit of {MAX_TEXT_BYTES // 2**20} MiB for a {kind}.")
    # File names look like noise to the library, so its own ranking would put Windows-1252 above valid Unicode.
    readings = from_bytes(path.read_bytes(), threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    text = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if text is None or (text.encoding == "cp1252" and text.chaos > _MOST_CHAOS):
        raise UnshiftError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as 'CSV UTF-8'.")
    return str(text)
