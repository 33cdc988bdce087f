"""Checks that no source files call each other in a cycle, from the symbols of a finished build.

call_cycles.py BUILD_DIR
"""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from cycles import Graph, describe_cycles

# Each of these is linked with common/ and with nothing else of the tree's inside.
PROGRAMS = ("daemon/", "client/tools/hpctl/", "client/tools/hptrain/", "client/tools/hpbench/")

# These are recursive by nature: an error needs the allocator and the allocator reports errors; a
# backward rule is written with ops; and a module's call runs its children and their wrappers.
RECURSIVE = ("client/runtime/", "client/autograd/", "client/ops/", "client/nn/")


def sources_by_object(build: Path) -> dict[str, str]:
    root = next(
        line.partition("=")[2]
        for line in (build / "CMakeCache.txt").read_text().splitlines()
        if line.startswith("hpd_SOURCE_DIR:")
    )
    found = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = entry["command"].split()
        made = words[words.index("-o") + 1]
        if made.startswith(("client/", "common/", "daemon/")) and (build / made).exists():
            found[made] = str(Path(entry["file"]).relative_to(root))
    return found


def program_of(source: str) -> str:
    return next((program for program in PROGRAMS if source.startswith(program)), "library")


def call_graph(build: Path) -> Graph:
    sources = sources_by_object(build)
    listing = subprocess.check_output(["nm", "-APg", *sources], cwd=build, text=True)
    definitions = {}
    uses = []
    for line in listing.splitlines():
        made, symbol, kind = line.split()[:3]
        source = sources[made.rstrip(":")]
        if kind == "U":
            uses.append((source, symbol))
        else:
            definitions[program_of(source), symbol] = source
    graph: Graph = defaultdict(dict)
    for source, symbol in uses:
        target = definitions.get((program_of(source), symbol))
        if target and not source.startswith(RECURSIVE):
            graph[source].setdefault(target, symbol)
    return graph


def main() -> int:
    graph = call_graph(Path(sys.argv[1]))
    if not graph:
        sys.exit("nothing has been built")
    cycles = describe_cycles(graph)
    print("\n".join(cycles) or f"no cycle among {len(graph)} files")
    return 1 if cycles else 0


if __name__ == "__main__":
    sys.exit(main())
