"""Finding the image that a table names, however it spells the path."""

import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence


class FileFinder:
    """Finds a file by its path in the folder, a longer path that ends so, or its bare name with or without suffix."""

    def __init__(self, files: Sequence[str]) -> None:
        self.files = files
        self._exact: dict[str, tuple[int, ...]] = {}
        self._paths: dict[str, tuple[int, ...]] = {}
        self._short_names: dict[str, tuple[int, ...]] = {}
        for index, file in enumerate(files):
            path, found = _path_key(file), (index,)
            name = posixpath.basename(path)
            self._exact[file] = self._exact.get(file, ()) + found  # a list may hold a file twice
            self._paths[path] = self._paths.get(path, ())[:1] + found
            for short in {name, posixpath.splitext(name)[0], posixpath.splitext(path)[0]} - {path}:
                self._short_names[short] = self._short_names.get(short, ())[:1] + found

    def find_all(self, column: Iterable[str]) -> Iterator[tuple[int, ...]]:
        """For each name, the indices that it could mean."""
        prefix = None
        for written in column:
            path = _path_key(written)
            if found := self._exact.get(written) or self._paths.get(path) or self._short_names.get(path):
                yield found
                continue
            # All rows must place the folder alike, or train/1.png would label the folder's test/1.png.
            if prefix is None:
                ends = (slash.end() for slash in re.finditer("/", path))
                prefix = next((path[:end] for end in ends if path[end:] in self._paths), None)
            yield self._paths.get(path.removeprefix(prefix), ()) if prefix and path.startswith(prefix) else ()


def _path_key(path: str) -> str:
    key = posixpath.normpath(unicodedata.normalize("NFKC", path).casefold().replace("\\", "/"))
    return path if key == path else key  # one string, not two, for each of a large folder's files
