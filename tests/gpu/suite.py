#!/usr/bin/env python3
"""The tests that run on a device: those with CTest's label `gpu`, in a form that can be moved to a
host without CTest or the build.

    suite.py BUILD FILE      writes them to FILE, and prints the programs in BUILD that they need
"""

import json
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
IN_BUNDLE = "tests/suite.json"


@dataclass
class Test:
    """In `command` and `programs`, @BUILD@ and @SOURCE@ stand for those folders."""

    name: str
    command: list[str]
    programs: list[str]  # that it starts, besides those in bin/
    needs_cuda: bool

    @property
    def is_pytest(self) -> bool:
        return "pytest" in self.command


def ask_ctest(build: Path) -> list[Test]:
    def portable(word: str) -> str:
        return word.replace(str(build), "@BUILD@").replace(str(ROOT), "@SOURCE@")

    listing = ["ctest", "--test-dir", str(build), "--label-regex", "^gpu$", "--show-only=json-v1"]
    tests = []
    for found in json.loads(subprocess.check_output(listing))["tests"]:
        if "command" not in found:
            raise SystemExit(f"the test {found['name']} has not been built in {build}")
        properties = {each["name"]: each["value"] for each in found["properties"]}
        command = [portable(word) for word in found["command"]]
        needed = [command[0], *map(portable, properties.get("REQUIRED_FILES", []))]
        programs = [path for path in needed if path.startswith("@BUILD@")]
        tests.append(Test(found["name"], command, programs, "cuda" in properties["LABELS"]))
    return tests


def load(build: Path) -> list[Test]:
    """Of a build, or of an unpacked bundle."""
    if (build / IN_BUNDLE).exists():
        return [Test(**fields) for fields in json.loads((build / IN_BUNDLE).read_text())]
    if not (build / "CTestTestfile.cmake").exists():
        raise SystemExit(f"{build} has no tests; make a bundle with deploy/make-bundle --tests")
    return ask_ctest(build)


def main() -> None:
    build, file = (Path(word).resolve() for word in sys.argv[1:])
    tests = ask_ctest(build)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps([asdict(test) for test in tests], indent=1))
    for program in sorted({program for test in tests for program in test.programs}):
        print(program.removeprefix("@BUILD@/"))


if __name__ == "__main__":
    main()
