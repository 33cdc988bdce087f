"""Reads and writes safetensors files without the product's help."""

import json
import struct
from dataclasses import dataclass


@dataclass
class Stored:
    dtype: str
    shape: list
    data: bytes

    @classmethod
    def of(cls, values, shape):
        return cls("F32", shape, struct.pack(f"<{len(values)}f", *values))

    @property
    def values(self):
        if self.dtype == "BF16":
            halves = struct.iter_unpack("2s", self.data)
            return [struct.unpack("<f", b"\0\0" + half)[0] for (half,) in halves]
        code = {"F32": "<f", "F16": "<e"}[self.dtype]
        return [value for (value,) in struct.iter_unpack(code, self.data)]


def read_tensors(path):
    contents = path.read_bytes()
    start = 8 + struct.unpack("<Q", contents[:8])[0]
    header = json.loads(contents[8:start])
    header.pop("__metadata__", None)
    return {
        name: Stored(
            entry["dtype"], entry["shape"], contents[start:][slice(*entry["data_offsets"])]
        )
        for name, entry in header.items()
    }


def write_tensors(path, tensors):
    header, data = {}, b""
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + len(tensor.data)]
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.data
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
