"""Downloads that are checked before they take their name, so that a failed one leaves nothing behind.

torchvision supplies the addresses and checksums of its data sets. Its own downloader keeps a bad file.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from unshift.errors import UnshiftError, first_line, import_extra


@dataclass(frozen=True)
class Download:
    urls: Sequence[str]  # mirrors of one file
    checksum: str  # as "algorithm:digest"
    unpacks_to: str | None = None  # the folder inside, if the file is an archive

    @property
    def file_name(self) -> str:
        return self.urls[0].rpartition("/")[2]


def fetch(download: Download, root: Path, *, progress: bool = False) -> None:
    """Put the file in `root`, or the folder that it unpacks to. What is already there is never replaced."""
    target = root / (download.unpacks_to or download.file_name)
    if target.exists():
        return
    root.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", suffix=".partial", dir=root) as scratch:
        file = _retrieve(download, scratch, root, progress)
        if download.unpacks_to is None:
            shutil.copyfile(file, Path(scratch, "copy")).rename(target)  # pooch's file is readable by its owner alone
        else:
            shutil.unpack_archive(file, scratch)
            Path(scratch, download.unpacks_to).rename(target)


def _retrieve(download: Download, scratch: str, root: Path, progress: bool) -> str:
    pooch = import_extra("pooch", "datasets")
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(progressbar=progress, chunk_size=2**18)
    failures = []
    for url in download.urls:
        try:
            return pooch.retrieve(url, download.checksum, download.file_name, scratch, downloader=downloader)
        except OSError as error:
            failures.append(f"{url} ({_cause(error)})")
        except ValueError:
            failures.append(f"{url} (it fails the checksum: an error page, or a damaged file)")
    unpack = " and unpack it" if download.unpacks_to else ""
    raise UnshiftError(f"Cannot download {' or '.join(failures)}; try again, or fetch it yourself{unpack} into {root}.")


def _cause(error: OSError) -> str:
    from requests import exceptions

    if isinstance(error, exceptions.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, exceptions.ChunkedEncodingError):
        return "the connection closed before the end of the file"
    if isinstance(error, exceptions.ConnectionError | exceptions.Timeout):
        return "the server cannot be reached"
    return first_line(error)
