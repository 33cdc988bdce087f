"""Samples hptrain's steps with perf, and sorts the time by what it is spent on."""

import re
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from training import WARMUP_STEPS, run, run_hptrain

# The first pattern that is found in a function's name, source files and library claims it.
KINDS = {
    "GEMM: arithmetic": r"^((tall_)?micro_kernel|store_edge|avx2_gemm)\b|vector/gemv",
    "GEMM: packing": r"(vector|math)/gemm",
    "Attention": r"(vector|nn)/(attention|band_gemm)",
    "AdamW and the gradient norm": r"(vector|math)/(adamw|squares)",
    "Activations, norms and the loss": r"(vector|nn)/(activation|norm|rope|\w*cross_entropy)",
    "Sums and copies, with the all-reduce": r"kernels/|vector/|reduce/|^\w*mem(move|set|cpy)",
    "The system": r"kallsyms",
    "Other": r"",
}


def find_sources(build: Path) -> dict[str, str]:
    """The object files that define each function, which unlike its name say what it is for."""
    objects = [str(path) for part in ["client", "common"] for path in (build / part).rglob("*.o")]
    sources: dict[str, str] = defaultdict(str)
    for line in run(["nm", "--print-file-name", "--defined-only", *objects], {}).splitlines():
        place, _, function = line.rsplit(maxsplit=2)
        sources[function] += place.rpartition(".dir/")[2] + " "
    return sources


def measure(build: Path, name: str, *flags: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        record = ["perf", "record", "--quiet", "--freq=1000", "--clockid=monotonic"]
        lines = run_hptrain(build, name, *flags, under=[*record, "-o", f"{folder}/perf", "--"])
        samples = run(["perf", "script", "-i", f"{folder}/perf", "-F", "time,ip,sym,dso"], {})
    boot = time.time() - time.monotonic()
    first, last = lines[WARMUP_STEPS - 1]["time"] - boot, lines[-2]["time"] - boot
    sources = find_sources(build)
    counts: Counter[str] = Counter()
    for sample in samples.splitlines():
        stamp, _, function, library = sample.split(maxsplit=3)
        place = f"{function} {sources[function]} {library}"
        if first < float(stamp.rstrip(":")) < last:
            counts[next(kind for kind, pattern in KINDS.items() if re.search(pattern, place))] += 1
    return {kind: counts[kind] / counts.total() for kind in KINDS}
