"""Samples hptrain's steps with perf, and sorts the time by what it is spent on."""

import re
import tempfile
import time
from collections import Counter
from pathlib import Path

from training import WARMUP_STEPS, run, run_hptrain

# The first pattern that is found in a function's name and library claims it.
KINDS = {
    "GEMM: arithmetic": (
        r"micro_kernel|store_edge|gemm_kernel|gemm_small|compute_term|dot_block|multiply_tile"
    ),
    "GEMM: packing": r"pack_|_gemm |gemm_",
    "Attention": r"attention|attend|compute_scores|_keys|_queries|transpose|for_each_block",
    "AdamW and the gradient norm": r"adamw|squares|add_band",
    "Activations, norms and the loss": r"activation|norm|cross_entropy|rotate_rows|mul_float",
    "Sums and copies, with the all-reduce": r"add_|sum|mem(move|set|cpy)",
    "The system": r"kallsyms",
    "Other": r"",
}


def measure(build: Path, name: str, *flags: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        record = ["perf", "record", "--quiet", "--freq=1000", "--clockid=monotonic"]
        lines = run_hptrain(build, name, *flags, under=[*record, "-o", f"{folder}/perf", "--"])
        samples = run(["perf", "script", "-i", f"{folder}/perf", "-F", "time,ip,sym,dso"], {})
    boot = time.time() - time.monotonic()
    first, last = lines[WARMUP_STEPS - 1]["time"] - boot, lines[-2]["time"] - boot
    counts: Counter[str] = Counter()
    for sample in samples.splitlines():
        stamp, place = sample.split(":", 1)
        if first < float(stamp) < last:
            counts[next(kind for kind, pattern in KINDS.items() if re.search(pattern, place))] += 1
    return {kind: counts[kind] / counts.total() for kind in KINDS}
