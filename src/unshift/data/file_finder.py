"""Finding the image that a table names, however it spells the path."""

import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from urllib.parse import unquote

from unshift.data.cells import escaped

Found = dict[str, tuple[int, ...]]

# Label Studio drops an upload's folders, and puts eight random digits before its name.
_UPLOAD = re.compile(r"(?:^|/)upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)$")
_UNDECODED = re.compile("[\udc80-\udcff]+")  # the bytes of a file's name that the locale has no letters for


class FileFinder:
    """Finds a file by its path in the folder, a longer path or URL that ends so, or its bare name or stem."""

    def __init__(self, files: Sequence[str]) -> None:
        self.files = files
        self._exact: Found = {}
        self._paths: Found = {}
        self._short_names: Found = {}
        for index, file in enumerate(files):
            path, found = _path_key(file), (index,)
            name = posixpath.basename(path)
            self._exact[file] = self._exact.get(file, ()) + found  # a list may hold a file twice
            self._paths[path] = self._paths.get(path, ())[:1] + found
            as_cell = _path_key(escaped(file).strip())
            for short in {name, as_cell, posixpath.splitext(name)[0], posixpath.splitext(path)[0]} - {path}:
                self._short_names[short] = self._short_names.get(short, ())[:1] + found

    def find_all(self, column: Iterable[str]) -> Iterator[tuple[int, ...]]:
        """For each name, the indices that it could mean."""
        prefix: str | None = None

        def find(written: str) -> tuple[int, ...]:
            nonlocal prefix
            path, exact = _path_key(written), self._exact.get(written) or self._exact.get(written.removeprefix("./"))
            if found := exact or self._paths.get(path) or self._short_names.get(path):
                return found
            # All rows must place the folder alike, or train/1.png would label the folder's test/1.png.
            if prefix is None:
                ends = (slash.end() for slash in re.finditer("/", path))
                prefix = next((path[:end] for end in ends if path[end:] in self._paths), None)
            return self._paths.get(path.removeprefix(prefix), ()) if prefix and path.startswith(prefix) else ()

        for written in column:
            found, path = find(written), _path_in_url(written)
            if not found and path != written:
                found = find(path)
            if not found and (upload := _UPLOAD.search(path)):
                found = self._uploads.get(_upload_key(upload[1]), ())
            yield found

    @cached_property
    def _uploads(self) -> Found:
        uploads: Found = {}
        for index, file in enumerate(self.files):
            name = _upload_key(posixpath.basename(file))
            uploads[name] = (*uploads.get(name, ())[:1], index)
        return uploads


def _path_key(path: str) -> str:
    text = _UNDECODED.sub(lambda raw: raw[0].encode(errors="surrogateescape").decode(errors="surrogateescape"), path)
    key = posixpath.normpath(unicodedata.normalize("NFKC", text).casefold().replace("\\", "/"))
    return path if key == path else key  # one string, not two, for each of a large folder's files


def _path_in_url(url: str) -> str:
    """Label Studio gives a local file as `/data/local-files/?d=PATH`, and a cloud's signed address has a query."""
    address, _, query = url.partition("?")
    return unquote(query.removeprefix("d=") if query.startswith("d=") else address)


def _upload_key(name: str) -> str:
    """What is left of a name once a web server has made it safe."""
    return re.sub(r"[^-\w.]", "", _path_key(name.strip()).replace(" ", "_"))
