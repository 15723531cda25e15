"""The items of one long list in a JSON document, one at a time."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import ijson
import numpy as np

from joulebook.errors import Invalid
from joulebook.files import streams

MAX_DEPTH = 32
MAX_ITEM = 2**27
NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
DEEPER = np.zeros(256, np.int8)
DEEPER[list(b"[{")], DEEPER[list(b"]}")] = 1, -1


def items(file: BinaryIO, key: str) -> Iterator[Any]:
    """Of the list under a top-level `key`. Several documents may follow one another."""
    source, count = _Guarded(file), 0
    try:
        for item in ijson.items(source, f"{key}.item", multiple_values=True, buf_size=streams.BLOCK):
            source.since_item, count = 0, count + 1
            yield item
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        why = str(error).partition("\n")[0][:100]
        raise Invalid(f"expected JSON, but it breaks after item {count:,} of {key}: {why}") from None


class _Guarded:
    """Checks the limits on each block before the parser, which has none, sees it."""

    def __init__(self, file: BinaryIO) -> None:
        self._text = streams.text(file)
        self._depth, self._in_string, self._escape = 0, False, b""
        self.since_item = 0

    def read(self, size: int) -> bytes:
        block = self._text.read(size).encode()
        self.since_item += len(block)
        if self.since_item > MAX_ITEM:
            raise Invalid(f"an item of a JSON list may have at most {MAX_ITEM // 2**20} MiB")
        plain = self._escape + block
        if b"\\" in plain:
            plain = plain.replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if plain.endswith(b"\\") else b""
        if len(marks := np.frombuffer(plain.translate(None, NOT_STRUCTURE), np.uint8)):
            in_string = np.logical_xor.accumulate(marks == ord('"')) ^ self._in_string
            depths = self._depth + np.cumsum(DEEPER[marks] * ~in_string)
            if depths.max() > MAX_DEPTH:
                raise Invalid(f"JSON may be nested at most {MAX_DEPTH} deep")
            self._depth, self._in_string = int(depths[-1]), bool(in_string[-1])
        return block
