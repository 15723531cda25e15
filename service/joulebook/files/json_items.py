"""The items of one long list in a JSON document, one at a time."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import ijson
import numpy as np

from joulebook.files import streams
from joulebook.support.errors import Invalid

MAX_DEPTH = 32
MAX_ITEM = 2**27
MAX_DIGITS = 100  # ijson's C parser crashes the process on an integer that Python will not convert
SHAPE = bytes.maketrans(b"123456789E", b"000000000e")
DEEPER = np.zeros(256, np.int8)
DEEPER[list(b"[{")], DEEPER[list(b"]}")] = 1, -1


def items(file: BinaryIO, key: str) -> Iterator[Any]:
    """Yield the items of the list under a top-level `key`. The file may hold several documents, one after another."""
    source, count = _Guarded(file), 0
    try:
        for item in ijson.items(source, f"{key}.item", multiple_values=True, buf_size=streams.BLOCK):
            source.since_item, count = 0, count + 1
            yield item
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        why = str(error).partition("\n")[0][:100]
        raise Invalid(f"expected JSON, but it breaks after item {count:,} of {key}: {why}") from None


class _Guarded:
    """A file that limits nesting, numbers and the size of an item, because the parser itself has no limits."""

    def __init__(self, file: BinaryIO) -> None:
        self._text = streams.text(file)
        self._depth, self._in_string, self._escape, self._tail = 0, False, b"", b""
        self.since_item = 0

    def read(self, size: int) -> bytes:
        block = self._text.read(size).encode()
        self.since_item += len(block)
        if self.since_item > MAX_ITEM:
            raise Invalid(f"an item of a JSON list may have at most {MAX_ITEM // 2**20} MiB")
        syntax = self._outside_strings(block).translate(None, b" \t\r\n")
        depths = self._depth + np.cumsum(DEEPER[np.frombuffer(syntax, np.uint8)])
        if depths.max(initial=0) > MAX_DEPTH:
            raise Invalid(f"JSON may be nested at most {MAX_DEPTH} deep")
        self._depth = int(depths[-1]) if syntax else self._depth
        shape = self._tail + syntax.translate(SHAPE, b"+-")
        if b"0" * (MAX_DIGITS + 1) in shape or b"e0000" in shape:
            raise Invalid(f"a number in JSON may have at most {MAX_DIGITS} digits, and 3 in its exponent")
        self._tail = shape[-MAX_DIGITS:]
        return block

    def _outside_strings(self, block: bytes) -> bytes:
        plain = (self._escape + block).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if plain.endswith(b"\\") else b""
        parts = plain.split(b'"')
        outside = b"".join(parts[self._in_string :: 2])
        self._in_string ^= len(parts) % 2 == 0
        return outside
