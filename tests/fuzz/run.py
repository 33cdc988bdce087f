#!/usr/bin/env python3
"""Builds the fuzzers, and runs each for a while.

    tests/fuzz/run.py [--seconds N] [NAME...]

What they learn stays in build/fuzz/corpus for the next run. An input that fails is left in
build/fuzz/findings; once it is mended, it belongs in tests/fuzz/found/NAME, which every run
begins with.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from seeds import ROOT, SEEDS

BUILD = ROOT / "build/fuzz"
SLOWEST_INPUT_SECONDS = 20


def build() -> None:
    subprocess.run([ROOT / "deploy/install-deps", "tests", "fuzz"], check=True)
    for words in [["--log-level=WARNING"], ["--build"]]:
        subprocess.run(["cmake", *words, "--preset", "fuzz"], cwd=ROOT, check=True)


def fuzz(name: str, flags: list[str]) -> bool:
    corpus, findings = BUILD / "corpus" / name, BUILD / "findings"
    for folder in (corpus, findings):
        folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[name]()):
        (corpus / f"seed-{number}").write_bytes(seed)
    command: list[str | Path] = [
        BUILD / f"tests/fuzz/fuzz_{name}",
        *flags,
        "-print_funcs=0",
        f"-timeout={SLOWEST_INPUT_SECONDS}",
        f"-artifact_prefix={findings}/{name}-",
        corpus,
        *(ROOT / "tests/fuzz/found").glob(name),
    ]
    own = {name: value for name, value in os.environ.items() if not name.startswith("HP_")}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        own |= {"FUZZ_FOLDER": scratch, "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(command, env=own, stderr=subprocess.PIPE, errors="replace")
    if done.returncode != 0:
        report = [line for line in done.stderr.splitlines() if not re.match(r"#\d+\t", line)]
        print(f"{name} has failed:", *report[-80:], sep="\n", flush=True)
        return False
    inputs, edges = re.findall(r"^#(\d+)\tDONE +cov: (\d+)", done.stderr, re.MULTILINE)[0]
    print(f"{name}: {int(inputs):,} inputs reached {int(edges):,} edges", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seconds", type=int, default=600, help="for each (600)")
    parser.add_argument("--seed", type=int, default=0, help="0, the default, draws one")
    parser.add_argument("names", nargs="*", default=list(SEEDS), help=", ".join(SEEDS))
    args = parser.parse_args()
    if unknown := set(args.names) - set(SEEDS):
        parser.error(f"there is no fuzzer {min(unknown)}")
    build()
    flags = [f"-max_total_time={args.seconds}", f"-seed={args.seed}"]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(partial(fuzz, flags=flags), args.names))) else 1


if __name__ == "__main__":
    sys.exit(main())
