"""What the tests of chat and GGUF share: their models, their goldens, and a reader of GGUF."""

import json
import math
import struct
import sys
from dataclasses import dataclass

from harness import TEXT

sys.path.append(str(TEXT.parents[1]))
import serving_models

GOLDENS = json.loads((TEXT.parent / "serving.json").read_text())
SCALARS = {4: "<I", 5: "<i", 6: "<f", 7: "<?"}
STRING, ARRAY, ALIGNMENT = 8, 9, 32
# The name of each type of tensor, and the bytes of 32 values.
TYPES = {0: ("F32", 128), 1: ("F16", 64), 2: ("Q4_0", 18), 8: ("Q8_0", 34)}


def make_model(cluster, name="llama3"):
    return serving_models.write_model(cluster.folder / name, name)


@dataclass
class Tensor:
    type: str
    shape: list
    data: bytes


class Gguf:
    def __init__(self, path):
        self.contents, self.at = path.read_bytes(), 0
        assert self.read("<8s") == b"GGUF\3\0\0\0"
        tensor_count, key_count = self.read("<Q"), self.read("<Q")
        self.keys = {self.read_text(): self.read_value(self.read("<I")) for _ in range(key_count)}
        listed = [self.read_tensor_info() for _ in range(tensor_count)]
        start = end = self.at + -self.at % ALIGNMENT
        self.tensors = {}
        for name, shape, (kind, block_bytes), offset in listed:
            assert start + offset == end
            size = math.prod(shape) * block_bytes // 32
            self.tensors[name] = Tensor(kind, shape, self.contents[end : end + size])
            end += size + -size % ALIGNMENT
        assert (len(self.keys), end) == (key_count, len(self.contents))

    def read(self, code):
        (value,) = struct.unpack_from(code, self.contents, self.at)
        self.at += struct.calcsize(code)
        return value

    def read_text(self):
        return self.read(f"{self.read('<Q')}s").decode()

    def read_value(self, kind):
        if kind == ARRAY:
            kind = self.read("<I")
            return [self.read_value(kind) for _ in range(self.read("<Q"))]
        return self.read_text() if kind == STRING else self.read(SCALARS[kind])

    def read_tensor_info(self):
        name = self.read_text()
        shape = [self.read("<Q") for _ in range(self.read("<I"))][::-1]
        return name, shape, TYPES[self.read("<I")], self.read("<Q")

    def under(self, prefix):
        own = (key for key in self.keys if key.startswith(prefix))
        return {key.removeprefix(prefix): self.keys[key] for key in own}
