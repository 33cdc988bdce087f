"""Checks that the public headers stand alone, have contracts, and match the export list."""

import re
import subprocess
import sys
from collections.abc import Iterator

from reference import COMMENT, HEADERS, list_headers, list_prototypes, read_entries

EXPORT_LIST = HEADERS.parents[1] / "hpclient.map"
COMPILERS = [["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]]
STRICTNESS = ["-fsyntax-only", "-pedantic", "-Wall", "-Wextra", "-Werror"]


def check_compiling() -> Iterator[str]:
    for header in list_headers():
        for compiler in COMPILERS:
            command = [*compiler, *STRICTNESS, f"-I{HEADERS.parent}", "-"]
            source = f"#include <hp/{header.name}>\n"
            if subprocess.run(command, input=source, text=True).returncode != 0:
                yield f"{header.name} does not compile alone with {compiler[0]}"


def check_contracts() -> Iterator[str]:
    for header in list_headers():
        for entry in read_entries(header):
            if entry.prototypes and not entry.contract:
                yield f"{header.name}: {entry.prototypes[0]['name']} has no contract above it"


def check_export_list() -> Iterator[str]:
    declared = {prototype["name"] for prototype in list_prototypes()}
    exported = set(re.findall(r"\b(hp_\w+);", COMMENT.sub("", EXPORT_LIST.read_text())))
    for name in sorted(declared ^ exported):
        yield f"{name} is in only one of the headers and {EXPORT_LIST.name}"


def main() -> int:
    objections = [*check_compiling(), *check_contracts(), *check_export_list()]
    for objection in objections:
        print(objection)
    return 1 if objections else 0


if __name__ == "__main__":
    sys.exit(main())
