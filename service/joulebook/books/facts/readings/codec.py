"""Columns of integers as few bytes: delta of delta, zigzag, byte planes, zstd."""

import struct
import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray
from pydantic import TypeAdapter

from joulebook.core.accounting.readings import Batch, Layout
from joulebook.core.accounting.units import Ints

_HEAD = struct.Struct("<III")  # rows, columns, bytes of layout
_LAYOUT = TypeAdapter(Layout)
_read_layout = msgspec.json.Decoder(Layout).decode
_known_layout = lru_cache(maxsize=256)(_read_layout)
SMALL_LAYOUT = 4096


class _Zstd(threading.local):
    """Each thread has its own contexts, as they are slow to make and cannot be shared."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.compress_quickly = zstandard.ZstdCompressor(level=-1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


zstd = _Zstd()


def zigzag(numbers: Ints) -> Ints:
    """0, -1, 1, -2 become 0, 1, 2, 3."""
    return (numbers << 1) ^ (numbers >> 63)


def unzigzag(folded: NDArray[Any]) -> Ints:
    """Undo `zigzag`, for unsigned numbers of any width."""
    return ((folded >> 1) ^ -(folded & 1)).view(f"<i{folded.itemsize}").astype(np.int64, copy=False)  # type: ignore[no-any-return]


def pack(values: Ints) -> bytes:
    return zstd.compress(_HEAD.pack(*values.shape, 0) + _planes(values).tobytes())


def pack_batches(values: Ints, batches: Iterable[tuple[int, bytes]]) -> Iterator[bytes]:
    """Pack each batch, given its number of rows and its layout.

    Batches are compacted soon, so speed matters more than size.
    """
    planes, columns, compress, start = _planes(values), values.shape[1], zstd.compress_quickly, 0
    for rows, layout in batches:
        end = start + rows * columns
        yield compress(_HEAD.pack(rows, columns, len(layout)) + layout + planes[:, start:end].tobytes())
        start = end


def _planes(values: Ints) -> NDArray[np.uint8]:
    # A steady counter's second differences are near 0, so all but their lowest bytes are too.
    bends = values.astype("<i8", order="C")
    flat = bends.reshape(-1)  # much faster than many short rows
    for _ in range(2):
        firsts = bends[:, 0].copy()
        flat[1:] = flat[1:] - flat[:-1]
        bends[:, 0] = firsts
    return np.ascontiguousarray(zigzag(flat).view(np.uint8).reshape(-1, 8).T)


def unpack(data: bytes) -> tuple[Ints, bytes]:
    return unpack_all([data])[0]


def unpack_all(packed: Iterable[bytes]) -> list[tuple[Ints, bytes]]:
    """Return each one's table and layout. They are unpacked as one long row, which is much quicker for small tables."""
    shapes, layouts, planes = [], [], []
    for raw in map(zstd.decompress, packed):
        rows, columns, size = _HEAD.unpack_from(raw)
        shapes.append((rows, columns))
        layouts.append(raw[_HEAD.size : _HEAD.size + size])
        planes.append(np.frombuffer(raw, np.uint8, offset=_HEAD.size + size).reshape(8, rows * columns))
    if not planes:
        return []
    numbers = unzigzag(np.stack([*np.concatenate(planes, axis=1)], axis=1).view("<u8").ravel())
    row_counts, lengths = np.array(shapes).T
    lengths = lengths.repeat(row_counts)
    firsts = (lengths.cumsum() - lengths)[lengths > 0]
    for _ in range(2):
        # A running sum starts afresh in a row whose first number has had the sum of the row before taken off it.
        numbers[firsts[1:]] -= np.add.reduceat(numbers, firsts)[:-1]
        numbers.cumsum(out=numbers)
    ends = accumulate(rows * columns for rows, columns in shapes)
    return [
        (numbers[end - rows * columns : end].reshape(rows, columns), layout)
        for end, (rows, columns), layout in zip(ends, shapes, layouts, strict=True)
    ]


def layout_bytes(layout: Layout) -> bytes:
    return _LAYOUT.dump_json(layout, exclude_none=True)


def layout_from(text: bytes) -> Layout:
    """Parse a layout. Small ones are cached, as a node's batches mostly have the same."""
    return _known_layout(text) if len(text) <= SMALL_LAYOUT else _read_layout(text)


def decode_all(packed: Iterable[bytes]) -> list[Batch]:
    return [Batch(layout_from(layout), values) for values, layout in unpack_all(packed)]
