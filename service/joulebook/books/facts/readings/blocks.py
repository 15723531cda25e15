"""Packing a node's chains of batches into one block of bytes, without loss."""

import struct
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import numpy as np
from zstandard import ZstdError

from joulebook.books.facts.readings import codec
from joulebook.core.accounting.chains import Chain
from joulebook.core.accounting.readings import NOT_READ, Batch
from joulebook.core.accounting.units import ALWAYS, FOREVER, HOUR, Ints

# A block has the batches that end in one such period. A longer one would hardly be smaller, and slower to open.
PERIOD = 6 * HOUR
MAGIC = b"JB1"  # tells a block from a single batch, which begins with zstd's magic number


class Damaged(Exception):
    """The bytes are not what was written."""


class _Entry(msgspec.Struct, array_like=True):
    layout: bytes
    rows: int
    start: int
    length: int
    steps: list[int]  # between the joints
    batches: int
    thinned: bool


class _Block(msgspec.Struct, array_like=True):
    index: bytes
    digests: bytes
    heads: list[bytes]  # of each series: its unit, its first value and its first rise
    bends: list[bytes]  # and how each later rise differs from the one before


_read_block = msgspec.msgpack.Decoder(_Block).decode
_read_index = msgspec.msgpack.Decoder(list[_Entry]).decode


def period_of(end: int) -> int:
    """Return the end of the period that has a batch with this `end`."""
    return -(-end // PERIOD) * PERIOD


def encode(chains: list[Chain]) -> bytes:
    index, heads, bends = [], [], []
    for chain in chains:
        values = chain.batch.values
        # Divide by each series' common factor, so that a meter of whole joules takes no space for thousandths.
        units = np.gcd.reduce(values.clip(0), axis=1).clip(1)[:, None]
        rises = np.diff(values // units)
        heads.append(np.hstack([units, values[:, :1] // units, rises[:, :1]]).ravel())
        bends.append(np.diff(rises).ravel())
        layout, span = codec.layout_bytes(chain.batch.layout), (chain.start, chain.end - chain.start)
        steps = np.diff(chain.joints).tolist()
        index.append(_Entry(layout, len(values), *span, steps, len(chain.digests), chain.thinned))
    digests = np.array([digest for chain in chains for digest in chain.digests], "<i8").tobytes()
    block = _Block(codec.zstd.compress(msgspec.msgpack.encode(index)), digests, _planes(heads), _planes(bends))
    return MAGIC + msgspec.msgpack.encode(block)


def decode(stored: Sequence[tuple[bytes, int]], start: int = ALWAYS, end: int = FOREVER) -> list[Chain]:
    """Unpack the readings that overlap a span, from blocks and single batches. Each comes with its digest."""
    single = [(data, digest) for data, digest in stored if not data.startswith(MAGIC)]
    try:
        batches = codec.decode_all(data for data, _ in single)
        in_blocks = [chain for data, _ in stored if data.startswith(MAGIC) for chain in _chains(data, start, end)]
        return in_blocks + [Chain.of(batch, digest) for batch, (_, digest) in zip(batches, single, strict=True)]
    except (ZstdError, ValueError, struct.error) as error:
        raise Damaged(f"stored readings are damaged: {error}") from None


def _chains(data: bytes, start: int, end: int) -> list[Chain]:
    block = _read_block(memoryview(data)[len(MAGIC) :])
    heads, bends, digests = _numbers(block.heads).reshape(-1, 3), _numbers(block.bends), _digests(block)
    chains, row, bend, batch = [], 0, 0, 0
    for entry in _read_index(codec.zstd.decompress(block.index)):
        columns = sum(entry.steps) + 1
        size = entry.rows * (columns - 2)
        if entry.start <= end and entry.start + entry.length >= start:
            head, values = heads[row : row + entry.rows], np.empty((entry.rows, columns), np.int64)
            values[:, :2], values[:, 2:] = head[:, 1:], bends[bend : bend + size].reshape(entry.rows, -1)
            values[:, 1:].cumsum(axis=1, out=values[:, 1:])
            values = np.maximum(values.cumsum(axis=1) * head[:, :1], NOT_READ)
            joints, theirs = np.cumsum([0, *entry.steps]).tolist(), digests[batch : batch + entry.batches]
            chain = Chain(Batch(codec.layout_from(entry.layout), values), joints, theirs, entry.thinned)
            chains.append(chain.within(start, end))
        row, bend, batch = row + entry.rows, bend + size, batch + entry.batches
    return chains


def digests(data: bytes) -> list[int]:
    """Return the digests of the batches in a block. A single batch or a damaged block gives none."""
    with suppress(ValueError):
        return _digests(_read_block(memoryview(data)[len(MAGIC) :])) if data.startswith(MAGIC) else []
    return []


def _digests(block: _Block) -> list[int]:
    return np.frombuffer(block.digests, "<i8").tolist()  # type: ignore[no-any-return]


def _planes(parts: list[Ints]) -> list[bytes]:
    """Compress all the numbers' first bytes together, then their second bytes, and so on.

    Bytes in the same place are alike, so they compress well. High bytes that are always 0 are left out.
    """
    folded = codec.zigzag(np.concatenate(parts))
    count = max((int(folded.view("<u8").max(initial=0)).bit_length() + 7) // 8, 1)
    return [codec.zstd.compress(plane.tobytes()) for plane in folded.view(np.uint8).reshape(-1, 8).T[:count]]


def _numbers(planes: list[bytes]) -> Ints:
    raw = [np.frombuffer(codec.zstd.decompress(plane), np.uint8) for plane in planes]
    width = 1 << (len(raw) - 1).bit_length()
    folded = np.zeros((len(raw[0]), width), np.uint8)
    for k, plane in enumerate(raw):
        folded[:, k] = plane
    return codec.unzigzag(folded.view(f"<u{width}").ravel())
