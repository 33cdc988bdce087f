"""Checks that each part of the tree includes only what it may, and that no folders include each
other in a cycle.

    layers.py [ROOT]
"""

import re
import sys
from collections import defaultdict
from pathlib import Path, PurePath

from cycles import Graph, describe_cycles

# The library's folders in client/. Each includes only those before it.
LAYERS = [
    "runtime",
    "device",
    "kernels",
    "comm",
    "tensor",
    "autograd",
    "ops",
    "nn",
    "optim",
    "io",
    "tokenizer",
    "template",
    "data",
    "checkpoint",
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
    "optimizer": "optim",
    "lora": "nn",
    "kv_cache": "nn",
    "chat": "template",
    "data": "data",
    "tokenizer": "tokenizer",
    "checkpoint": "checkpoint",
    "parallel": "parallel",
    "trainer": "train",
    "planning": "train",
    "architecture": "models",
    "models": "models",
    "gguf": "models",
    "hp": "models",
}

# The two state machines do no I/O and read no clock.
PURE = ("daemon/core/", "client/comm/control/session.")
IMPURE = {
    "common/clock.h",
    "common/program/log.h",
    "common/wire/socket.h",
    "sqlite3.h",
    "time.h",
    "unistd.h",
    "uv.h",
    "zmq.h",
}


# Recovery serves any trainer, so it uses only the layers up to comm.
RECOVERY = "client/train/recovery/"
RECOVERY_MAY_USE = (
    "common/",
    "proto/",
    "runtime/",
    "comm/",
    "train/recovery/",
    "hp/base.h",
    "hp/context.h",
    "hp/job.h",
    "hp/collectives.h",
)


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
    if part == "context.c":  # which puts the layers' parts of a context together
        return [layer + "/" for layer in LAYERS]
    below = LAYERS[: LAYERS.index(part) + 1]
    return ["common/", "proto/", "hp/", *(layer + "/" for layer in below)]


def objection(path: str, header: str, is_quoted: bool) -> str | None:
    if path.startswith(PURE) and header in IMPURE:
        return "this code must stay free of I/O"
    if not is_quoted and header.split("/")[0] not in [*LAYERS, "common", "daemon", "hp"]:
        return None
    if ".." in header or not header.startswith(tuple(allowed_prefixes(path))):
        return "it is outside what this part may use"
    if path.startswith(RECOVERY) and not header.startswith(RECOVERY_MAY_USE):
        return "recovery knows no tensors and no trainer"
    layer = path.split("/")[1]
    if layer in LAYERS and header.startswith("common/program/"):
        return "the library must not print or exit"
    owner = PUBLIC_LAYERS.get(Path(header).stem) if header.startswith("hp/") else None
    if layer in LAYERS and owner and LAYERS.index(owner) > LAYERS.index(layer):
        return f"it belongs to the later layer {owner}"
    return None


def folder_of_header(header: str) -> str:
    """Includes start at the root, at client/, at client/include/ or at client/tools/."""
    folder = str(PurePath(header).parent)
    first = header.split("/")[0]
    if first in ("common", "daemon", "proto"):
        return folder
    if first == "hp":
        return f"client/include/{folder}"
    return f"client/{folder}" if first in LAYERS else f"client/tools/{folder}"


def is_in_known_folder(path: str) -> bool:
    top, part = path.split("/")[:2]
    return top != "client" or part in [*LAYERS, "context.c", "examples", "include", "tools"]


def find_objections(root: Path) -> list[str]:
    found = []
    folders: Graph = defaultdict(dict)
    for top in ("client", "common", "daemon"):
        for file in sorted((root / top).rglob("*.[ch]")):
            path = str(file.relative_to(root))
            if not is_in_known_folder(path):
                found.append(f"{path} is in no layer")
                continue
            for bracket, header in INCLUDE.findall(file.read_text()):
                example = f"{path} includes {header}"
                if reason := objection(path, header, bracket == '"'):
                    found.append(f"{example}, but {reason}")
                elif bracket == '"':
                    own = str(PurePath(path).parent)
                    folders[own].setdefault(folder_of_header(header), example)
    return found + describe_cycles(folders)


def main() -> int:
    root = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[2]
    objections = find_objections(root)
    for text in objections:
        print(text)
    return 1 if objections else 0


if __name__ == "__main__":
    sys.exit(main())
