"""Checkpoints of format version 1 with what release 0.1.0 lacked: a default folder, a default
warm-up, hptrain's rules, and parts.

To record them again in tests/migration/version_1, with the last build that wrote that version:

    BUILD_DIR=THAT_BUILD SANITIZERS= python3 tests/cluster/version_1.py
"""

import json
import shutil
import signal
import tempfile
from pathlib import Path

from harness import ROOT, Cluster, read_metrics

RECORDED = ROOT / "tests/migration/version_1"
INPUTS = ROOT / "tests/released/0.1.0"
STEPS = 3


def command(cluster: Cluster, name: str, steps: int, *flags: object) -> list[object]:
    [data] = (INPUTS / name).glob("data.*")
    inputs = ["--model", INPUTS / name / "model", "--data", data, "--seq-len", 8]
    length = ["--steps", steps, "--micro-batch", 1, "--global-batch", 2]
    return ["hptrain", *inputs, *length, "--metrics", cluster.metrics, *flags]


def in_default_folder(cluster: Cluster) -> list[object]:
    return command(cluster, "llama", STEPS, "--no-shuffle", "--betas", "0,0.99")


def from_parts(cluster: Cluster, steps: int, out: str = "out") -> list[object]:
    flags = ["--lora", 2, "--schedule", "constant", "--checkpoint-every", 0]
    return command(cluster, "qwen2", steps, *flags, "--out", cluster.folder / out)


def last_hash(cluster: Cluster) -> str:
    return read_metrics(cluster.metrics)[-1]["weights_hash"]


def record_default_folder(cluster: Cluster) -> dict[str, object]:
    cluster.start(*in_default_folder(cluster)).expect(0)
    [checkpoint] = cluster.folder.glob("runs/*/checkpoints/step-*")
    shutil.copytree(checkpoint, RECORDED / checkpoint.relative_to(cluster.folder))
    return {"weights_hash": last_hash(cluster)}


def record_parts(cluster: Cluster) -> dict[str, object]:
    """Two hosts lose hpd, and each saves its own part."""
    daemon = cluster.start_daemon("--lease", 2)
    workers = [
        cluster.start_worker(
            rank, 2, *from_parts(cluster, 10**8, host), "--zero", 1, HP_HOST=host, HP_TIMEOUT=2
        )
        for rank, host in enumerate("ab")
    ]
    cluster.await_more_steps()
    daemon.signal(signal.SIGKILL)
    for worker in workers:
        worker.expect(1)
    sets = [{path.name for path in cluster.folder.glob(f"{host}/*/parts-*")} for host in "ab"]
    name = max(sets[0] & sets[1])
    for part in cluster.folder.glob(f"[ab]/checkpoints/{name}"):
        shutil.copytree(part, RECORDED / "parts" / name, dirs_exist_ok=True)
    shutil.copytree(RECORDED / "parts", cluster.folder / "out/checkpoints")
    step = int(name.split("-")[1])
    cluster.start(*from_parts(cluster, step)).expect(0, f"resuming after step {step} ")
    return {"step": step, "weights_hash": last_hash(cluster)}


if __name__ == "__main__":
    shutil.rmtree(RECORDED, ignore_errors=True)
    expected = {}
    for case, record in [("default_folder", record_default_folder), ("parts", record_parts)]:
        with tempfile.TemporaryDirectory(prefix="hp-", dir="/tmp") as folder:
            running = Cluster(Path(folder))
            try:
                expected[case] = record(running)
            finally:
                running.close()
    (RECORDED / "expected.json").write_text(json.dumps(expected) + "\n")
