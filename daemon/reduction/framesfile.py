"""The file that `reduce` writes: every message between the agents and the aggregator, in order.

After the first line come blocks: a length and a checksum, each four bytes and big-endian, and then a
MessagePack list in which a node's number alternates with a message. Each checksum is a CRC-32 that goes on
from the one before. An empty block ends the file.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from ...core.errors import UserError
from ...core.messages import MAX_MESSAGE_BYTES, AnyMessage, decode

MAGIC, VERSION = b"trimtab frames ", b"1\n"
BLOCK_BYTES = 512
_HEAD = struct.Struct(">II")


class FramesWriter:
    """Writes the file that `reduce` makes."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._items: list[int | msgspec.Raw] = []
        self._waiting = self._checksum = 0
        self.size = file.write(MAGIC + VERSION)

    def write(self, node: int, message: bytes) -> None:
        self._items += [node, msgspec.Raw(message)]
        self._waiting += len(message)
        if self._waiting >= BLOCK_BYTES:
            self._block()

    def finish(self) -> None:
        if self._items:
            self._block()
        self._block()

    def _block(self) -> None:
        body = msgspec.msgpack.encode(self._items)
        self._items, self._waiting, self._checksum = [], 0, zlib.crc32(body, self._checksum)
        self.size += self._file.write(_HEAD.pack(len(body), self._checksum) + body)


def read_messages(file: BinaryIO) -> Iterator[tuple[int, AnyMessage]]:
    """Gives all that comes before any damage, and then raises UserError."""
    first = file.read(offset := len(MAGIC + VERSION))
    if not first.startswith(MAGIC):
        raise UserError(f"{file.name} is not a frames file; `trimtab reduce` writes one")
    if len(first) == offset and first != MAGIC + VERSION:
        raise UserError(f"{file.name} is damaged, or from a newer trimtab; upgrade, or copy it again")
    running, problem = 0, "cut short"
    while len(head := file.read(_HEAD.size)) == _HEAD.size:
        length, checksum = _HEAD.unpack(head)
        body = file.read(min(length, 2 * MAX_MESSAGE_BYTES))
        problem = "cut short or damaged" if len(body) < length else "damaged"
        if len(body) < length or (running := zlib.crc32(body, running)) != checksum:
            break
        try:
            items = msgspec.msgpack.decode(body, type=list[msgspec.Raw])
            nodes = [msgspec.msgpack.decode(node, type=int) for node in items[::2]]
        except (msgspec.DecodeError, RecursionError):
            break
        messages = [message for item in items[1::2] if (message := decode(bytes(item)))]
        if len(messages) != len(nodes) or (not items and file.read(1)):
            break
        if not items:
            return
        yield from zip(nodes, messages, strict=True)
        offset, problem = offset + _HEAD.size + length, "cut short"
    raise UserError(f"{file.name} is {problem} after byte {offset}; only what comes before could be restored")
