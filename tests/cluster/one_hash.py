"""Trains very small models on every kernel family, with gcc and clang, natively and for AArch64
under QEMU, and in a job that mixes them. Each run has to end with its hash in one_hash.json, and
each build has to give every op's digest in tests/unit/op_digests.txt.

    BUILD_DIR=build/release SANITIZERS= python3 tests/cluster/one_hash.py [--short] [--record]

It needs `deploy/install-deps tests cross`, and makes the other builds itself. test_one_hash.py
takes the short runs on whatever machine it gets.
"""

import argparse
import json
import platform
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, ROOT, Cluster, keep_last_flags, read_metrics

HASHES = Path(__file__).with_suffix(".json")
INPUTS = ROOT / "tests/migration/data"  # its files never change, nor do those of tests/released
PATIENCE = 3600

# No size is a multiple of a vector, and most are longer than the 32 lanes of a sum.
GPT2 = {
    "model_type": "gpt2",
    "vocab_size": 259,
    "n_positions": 70,
    "n_layer": 2,
    "n_embd": 33,
    "n_head": 3,
    "n_inner": 41,
    "attn_pdrop": 0.1,
    "embd_pdrop": 0.1,
    "resid_pdrop": 0.1,
}
LLAMA = {
    "model_type": "llama",
    "vocab_size": 257,
    "max_position_embeddings": 70,
    "num_hidden_layers": 2,
    "hidden_size": 35,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 6,
    "intermediate_size": 37,
}
WIDE_LLAMA = LLAMA | {"num_hidden_layers": 1, "hidden_size": 141, "intermediate_size": 290}

# At this rate the first steps are clipped, and the later ones have nearly learnt the text by heart.
LEARNING = ["--lr", 0.01, "--warmup", 3, "--clip", 0.5, "--weight-decay", 0.1]
TEXT = ["--data", ROOT / "tests/released/0.1.0/gpt2/data.txt", "--seq-len", 13]
RECORDS = [
    "--data",
    INPUTS / "prompts.jsonl",
    "--columns",
    "prompt=prompt,completion=completion",
    "--seq-len",
    45,
]


@dataclass
class Run:
    model: dict | Path  # a config.json, or a folder with weights
    steps: int
    flags: list
    batch: int = 3


LONG_RUNS = {"gpt2": Run(GPT2, 1000, TEXT), "llama": Run(LLAMA, 1000, TEXT)}
SHORT_RUNS = {
    "short gpt2": Run(GPT2, 12, TEXT),
    "short llama": Run(LLAMA, 12, TEXT),
    "short gpt2 in bf16": Run(GPT2, 4, [*TEXT, "--precision", "bf16"]),
    "short llama in bf16": Run(LLAMA, 4, [*TEXT, "--precision", "bf16"]),
    "short wide llama": Run(WIDE_LLAMA, 2, [*TEXT[:2], "--seq-len", 67]),
    "short lora": Run(INPUTS / "model", 6, [*RECORDS, "--lora", 3, "--lora-dropout", 0.1], 6),
}


@dataclass
class Build:
    name: str
    folder: Path
    families: list
    emulator: tuple = ()

    def command(self, program):
        return [*self.emulator, self.folder / program]

    def list_machines(self):
        hptrain = self.command("bin/hptrain")
        return [Machine(f"{self.name} {each}", hptrain, each) for each in self.families]


@dataclass
class Machine:
    name: str
    hptrain: list  # the command
    family: str


def list_families():
    """Those that this CPU runs."""
    if platform.machine() == "aarch64":
        return ["neon", "plain"]
    features = set(Path("/proc/cpuinfo").read_text().split())
    needs = {
        "avx512": {"avx512f", "avx512dq", "fma"},
        "avx2": {"avx2", "fma", "f16c"},
        "plain": set(),
    }
    return [family for family, needed in needs.items() if needed <= features]


def find_own_build():
    return Build("gcc", BUILD, list_families())


def list_flags(cluster, run, *flags):
    """hptrain's flags for a run. A later one overrides an earlier one."""
    model = run.model
    if isinstance(model, dict):
        model = cluster.folder / "new-model"
        model.mkdir(exist_ok=True)
        (model / "config.json").write_text(json.dumps(run.model))
    batches = ["--steps", run.steps, "--global-batch", run.batch, "--micro-batch", run.batch // 3]
    outputs = ["--val-samples", 0, "--metrics", cluster.metrics, *(flags or ["--no-save"])]
    return keep_last_flags("--model", model, *run.flags, *LEARNING, *batches, *outputs)


def train(cluster, run, machines, *flags):
    """Gives the metrics of a job that has a worker on each machine. Several need a daemon."""
    words = list_flags(cluster, run, *flags)
    cluster.metrics.unlink(missing_ok=True)
    workers = []
    for rank, each in enumerate(machines):
        place = {"HP_DAEMON": cluster.address, "HP_RANK": rank, "HP_WORLD_SIZE": len(machines)}
        job = place | {"HP_JOB": f"job-{len(cluster.processes) - rank}"} if machines[1:] else {}
        workers.append(cluster.start(*each.hptrain, *words, HP_KERNELS=each.family, **job))
    for worker in workers:
        assert worker.wait(PATIENCE) == 0, worker.err
        assert "warning: rank" not in worker.err, worker.err
    return read_metrics(cluster.metrics)


# ---- The script ----


TARGETS = ["hptrain", "test_op_bits"]


def build_with_clang():
    out = ROOT / "build/clang"
    options = ["-DCMAKE_C_COMPILER=clang", "-DBUILD_TESTING=ON", "-DHP_WERROR=ON"]
    subprocess.run(["cmake", "-S", ROOT, "-B", out, "-G", "Ninja", *options], check=True)
    subprocess.run(["cmake", "--build", out, "--target", *TARGETS], check=True)
    return Build("clang", out, list_families())


def build_for_aarch64(compiler):
    subprocess.run([ROOT / "tests/aarch64/build", compiler, *TARGETS], check=True)
    name = f"aarch64-{compiler}"
    return Build(name, ROOT / "build" / name, ["neon", "plain"], (ROOT / "tests/aarch64/run",))


BUILDS = {
    "gcc": find_own_build,
    "clang": build_with_clang,
    "aarch64-gcc": lambda: build_for_aarch64("gcc"),
    "aarch64-clang": lambda: build_for_aarch64("clang"),
}


def mix(machines):
    """Three that are as different as they can be: each is of another family, if there are so many,
    and of another build."""
    mixed = []
    for _ in machines[:3]:
        taken = [word for each in mixed for word in each.name.split()]
        left = [each for each in machines if each not in mixed]
        mixed.append(min(left, key=lambda each: sum(map(taken.count, each.name.split()))))
    return mixed


def describe_difference(lines, first_lines):
    for line, first in zip(lines[:-1], first_lines, strict=False):
        if keys := [key for key in ["lr", "loss", "grad_norm"] if line[key] != first[key]]:
            return f", with another {keys[0]} than the first job's from step {line['step']} on"
    return ""


def check_run(cluster, name, run, jobs, expected):
    """Gives the hashes that the jobs end with."""
    hashes, first_lines = set(), []
    for machines in jobs:
        started = time.monotonic()
        lines = train(cluster, run, machines)
        first_lines = first_lines or lines
        found = lines[-1]["weights_hash"]
        expected = expected or found
        verdict = "" if found == expected else f" DIFFERS{describe_difference(lines, first_lines)}"
        names = " + ".join(each.name for each in machines)
        print(f"{name}: {found} in {time.monotonic() - started:.0f} s on {names}{verdict}")
        hashes.add(found)
    return hashes


def verify_everywhere(cluster, machines):
    """Whether each machine verifies a run of the first."""
    out = cluster.folder / "out"
    train(cluster, SHORT_RUNS["short llama"], machines[:1], "--out", out, "--checkpoint-every", 5)
    statuses = []
    for each in machines:
        run = cluster.start(*each.hptrain, "verify", out, HP_KERNELS=each.family)
        statuses.append(run.wait(PATIENCE))
        print(f"{each.name}: {(run.out or run.err).splitlines()[-1]}")
    return not any(statuses)


def check_ops(cluster, build):
    run = cluster.start(*build.command("tests/unit/test_op_bits"), CK_FORK="no")
    status = run.wait(PATIENCE)
    print(f"{build.name}: {run.out + run.err if status else 'every op has its digest'}")
    return status == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--builds", nargs="+", choices=BUILDS, default=list(BUILDS))
    parser.add_argument("--short", action="store_true", help="leave out the runs of 1,000 steps")
    parser.add_argument("--record", action="store_true", help="each hash on which all jobs agree")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    builds = [BUILDS[name]() for name in arguments.builds]
    machines = [each for build in builds for each in build.list_machines()]
    jobs = [*([each] for each in machines), mix(machines)]
    committed = json.loads(HASHES.read_text())
    with tempfile.TemporaryDirectory(prefix="hp-") as folder:
        cluster = Cluster(Path(folder))
        try:
            cluster.start_daemon()
            with_digests = [check_ops(cluster, build) for build in builds]
            passes = verify_everywhere(cluster, machines) and all(with_digests)
            for name, run in (SHORT_RUNS if arguments.short else SHORT_RUNS | LONG_RUNS).items():
                expected = None if arguments.record else committed.get(name)
                hashes = check_run(cluster, name, run, jobs, expected)
                if arguments.record and len(hashes) == 1:
                    [committed[name]] = hashes
                    HASHES.write_text(json.dumps(committed, indent=2) + "\n")
                passes = passes and hashes == {committed.get(name)}
        finally:
            cluster.close()
    print("one hash" if passes else "FAILED")
    return not passes


if __name__ == "__main__":
    sys.exit(main())
