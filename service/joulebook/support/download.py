"""An answer that is a file."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Download:
    """`content` is made as it is read, perhaps a piece on each of several threads. Refuse before you return one."""

    name: str
    media_type: str
    content: Iterator[bytes]
