"""Numeric arrays from a MATLAB version 5 file. SciPy's reader crashes the process on a damaged type code."""

import struct
import zlib
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unshift.data.datasets.reading import MAX_ARRAY_BYTES, unpacked

_HEADER_BYTES = 128
_VERSION_5_LITTLE_ENDIAN = b"\x00\x01IM"
_COMPRESSED = 15
_NUMBER_TYPES = {1: "i1", 2: "u1", 3: "<i2", 4: "<u2", 5: "<i4", 6: "<u4", 7: "<f4", 9: "<f8", 12: "<i8", 13: "<u8"}


def read_arrays(path: Path, names: Collection[str]) -> dict[str, NDArray]:
    content = memoryview(unpacked(path, MAX_ARRAY_BYTES))
    if content[_HEADER_BYTES - 4 : _HEADER_BYTES] != _VERSION_5_LITTLE_ENDIAN:
        raise ValueError("it is not a little-endian MATLAB version 5 file")
    arrays = {}
    room = MAX_ARRAY_BYTES
    for kind, variable in _elements(content[_HEADER_BYTES:]):
        if kind == _COMPRESSED:
            inflated = _inflated(variable, room)
            room -= len(inflated)
            _, variable = next(_elements(inflated))
        fields = list(islice(_elements(variable), 4))  # flags, dimensions, name, values
        if len(fields) < 3:
            raise ValueError("one of its variables is damaged")
        if (name := str(fields[2][1], "latin-1")) in names:
            if len(fields) < 4 or fields[3][0] not in _NUMBER_TYPES:
                raise ValueError(f"its variable {name} is not an array of numbers")
            values = np.frombuffer(fields[3][1], _NUMBER_TYPES[fields[3][0]])
            arrays[name] = values.reshape(np.frombuffer(fields[1][1], "<u4"), order="F")
    if missing := [name for name in names if name not in arrays]:
        raise ValueError(f"it has no variable {missing[0]}")
    return arrays


def _elements(content: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each element's type code and bytes."""
    while len(content) >= 8:
        kind, size = struct.unpack_from("<II", content)
        start = 8
        if kind >> 16:  # up to four bytes share the eight of their tag
            kind, size, start = kind & 0xFFFF, kind >> 16, 4
        end = start + size
        if end > len(content):
            raise ValueError("it is cut short or damaged")
        yield kind, content[start:end]
        content = content[end if kind == _COMPRESSED else end + -end % 8 :]


def _inflated(packed: memoryview, room: int) -> memoryview:
    stream = zlib.decompressobj()
    content = stream.decompress(packed, room + 1)
    if len(content) > room:
        raise ValueError(f"its arrays are past the limit of {MAX_ARRAY_BYTES // 2**20} MiB")
    if not stream.eof:
        raise ValueError("it is cut short or damaged")
    return memoryview(content)
