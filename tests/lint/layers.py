"""Checks that each part of the tree includes only what it may."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAYERS = [
    "runtime",
    "kernels",
    "comm",
    "tensor",
    "autograd",
    "ops",
    "nn",
    "io",
    "parallel",
    "train",
    "models",
]
INCLUDE = re.compile(r'^#\s*include\s*([<"])([^>"]+)', re.MULTILINE)

# The public headers that belong to a layer above the first. A lower layer cannot include them.
PUBLIC_LAYERS = {
    "job": "comm",
    "collectives": "comm",
    "mesh": "comm",
    "layout": "tensor",
    "dtensor": "tensor",
    "registry": "parallel",
    "ops": "autograd",
    "functional": "autograd",
    "autograd": "autograd",
    "recompute": "autograd",
    "layers": "nn",
    "meta": "nn",
    "wrappers": "nn",
    "module": "nn",
    "optimizer": "nn",
    "lora": "nn",
    "kv_cache": "nn",
    "data": "io",
    "tokenizer": "io",
    "checkpoint": "io",
    "parallel": "parallel",
    "trainer": "train",
    "planning": "train",
    "models": "models",
    "hp": "models",
}

# The two state machines do no I/O and read no clock.
PURE = ("daemon/core/", "client/comm/session.")
IMPURE = {
    "common/clock.h",
    "common/program/log.h",
    "common/wire_socket.h",
    "sqlite3.h",
    "time.h",
    "unistd.h",
    "uv.h",
    "zmq.h",
}


def allowed_prefixes(path: str) -> list[str]:
    top, part = path.split("/")[:2]
    if top == "common":
        return ["common/", "proto/"]
    if top == "daemon":
        return ["common/", "proto/", "daemon/core/" if part == "core" else "daemon/"]
    if part == "tools":
        return ["common/", "proto/", "hp/", path.split("/")[2] + "/"]
    if part in ("include", "examples"):
        return ["hp/"]
    below = LAYERS[: LAYERS.index(part) + 1]
    return ["common/", "proto/", "hp/", *(layer + "/" for layer in below)]


def objection(path: str, header: str, is_quoted: bool) -> str | None:
    if path.startswith(PURE) and header in IMPURE:
        return "this code must stay free of I/O"
    if not is_quoted and header.split("/")[0] not in [*LAYERS, "common", "daemon", "hp"]:
        return None
    if ".." in header or not header.startswith(tuple(allowed_prefixes(path))):
        return "it is outside what this part may use"
    layer = path.split("/")[1]
    if layer in LAYERS and header.startswith("common/program/"):
        return "the library must not print or exit"
    owner = PUBLIC_LAYERS.get(Path(header).stem) if header.startswith("hp/") else None
    if layer in LAYERS and owner and LAYERS.index(owner) > LAYERS.index(layer):
        return f"it belongs to the later layer {owner}"
    return None


def main() -> int:
    objections = 0
    for top in ("client", "common", "daemon"):
        for file in sorted((ROOT / top).rglob("*.[ch]")):
            path = str(file.relative_to(ROOT))
            for bracket, header in INCLUDE.findall(file.read_text()):
                if reason := objection(path, header, bracket == '"'):
                    print(f"{path} includes {header}, but {reason}")
                    objections += 1
    return 1 if objections else 0


if __name__ == "__main__":
    sys.exit(main())
