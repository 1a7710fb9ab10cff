"""Label tables and lists of images as text."""

from pathlib import Path

from charset_normalizer import from_bytes

from unshift.errors import UnshiftError

MAX_TEXT_BYTES = 256 * 2**20

# What editors and Excel write. Among all code pages, a table with a few accents is too little to choose by.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: Path, kind: str) -> str:
    if not path.is_file():
        raise UnshiftError(f"There is no {kind} at {path}.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UnshiftError(f"{path} is past the limit of {MAX_TEXT_BYTES // 2**20} MiB for a {kind}.")
    if (text := from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()) is None:
        raise UnshiftError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as 'CSV UTF-8'.")
    return str(text)
