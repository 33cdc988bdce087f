"""Reads TensorBoard's event files without the product's help, and without TensorBoard."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def masked(data: bytes) -> bytes:
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def read_records(contents: bytes, checked: int) -> Iterator[bytes]:
    """It verifies the checksums in the first `checked` bytes."""
    at = 0
    while at < len(contents):
        end = at + 12 + struct.unpack_from("<Q", contents, at)[0]
        length, message = contents[at : at + 8], contents[at + 12 : end]
        assert end + 4 <= len(contents)
        assert at >= checked or contents[at + 8 : at + 12] == masked(length)
        assert at >= checked or contents[end : end + 4] == masked(message)
        yield message
        at = end + 4


def read_fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """A protobuf message's numbers and values. Those of fixed size are taken for floats."""
    rest = iter(message)

    def varint(byte: int) -> int:
        return byte if byte < 128 else byte - 128 + (varint(next(rest)) << 7)

    def take(count: int) -> bytes:
        return bytes(next(rest) for _ in range(count))

    for key in rest:
        number, kind = divmod(key, 8)
        if kind in (0, 2):
            value = varint(next(rest))
            yield number, take(value) if kind == 2 else value
        else:
            yield (
                number,
                (struct.unpack("<d", take(8)) if kind == 1 else struct.unpack("<f", take(4)))[0],
            )


def read_scalars(folder: Path, checked: int = 8192) -> dict[str, list[tuple[int, float]]]:
    """Each tag's steps and values, in the order of the folder's files and their events."""
    scalars: dict[str, list[tuple[int, float]]] = {}
    for path in sorted(folder.rglob("*tfevents*")):
        records = read_records(path.read_bytes(), checked)
        first, *events = (dict(read_fields(record)) for record in records)
        assert first[3] == b"brain.Event:2"
        for event in events:
            for _, message in read_fields(event[5]):
                value = dict(read_fields(message))
                scalars.setdefault(value[1].decode(), []).append((event[2], value[2]))
    return scalars
