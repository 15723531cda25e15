"""Columns of integers as few bytes: delta of delta, zigzag, byte planes, zstd."""

import struct
import threading

import numpy as np
import zstandard
from pydantic import TypeAdapter

from joulebook.core.readings import Batch, Layout
from joulebook.core.units import Ints

_HEAD = struct.Struct("<III")  # rows, columns, bytes of layout
_LAYOUT = TypeAdapter(Layout)


class _Zstd(threading.local):
    """Contexts are dear to make and cannot be shared between threads."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()


def pack(values: Ints, layout: bytes = b"") -> bytes:
    # A steady counter's second differences are near 0, so all but their lowest bytes are too.
    deltas = values.astype("<i8", order="C")
    for _ in range(2):
        deltas[:, 1:] = deltas[:, 1:] - deltas[:, :-1]
    planes = ((deltas << 1) ^ (deltas >> 63)).view(np.uint8).reshape(-1, 8).T
    return _zstd.compress(_HEAD.pack(*values.shape, len(layout)) + layout + planes.tobytes())


def unpack(data: bytes) -> tuple[Ints, bytes]:
    raw = _zstd.decompress(data)
    rows, columns, size = _HEAD.unpack_from(raw)
    planes = np.frombuffer(raw, np.uint8, offset=_HEAD.size + size).reshape(8, -1)
    zigzag = planes.T.copy().view("<u8").reshape(rows, columns)
    deltas = (zigzag >> 1).astype(np.int64) ^ -(zigzag & 1).astype(np.int64)
    return deltas.cumsum(axis=1).cumsum(axis=1), raw[_HEAD.size : _HEAD.size + size]


def encode(batch: Batch) -> bytes:
    return pack(batch.values, _LAYOUT.dump_json(batch.layout, exclude_none=True))


def decode(data: bytes) -> Batch:
    values, layout = unpack(data)
    return Batch(_LAYOUT.validate_json(layout), values)
