#!/usr/bin/env python3
"""Runs that release 0.1.0 began, on inputs that it read otherwise than hptrain does now.

As a script it records them again in tests/migration/data:

    BUILD_DIR=BUILD_OF_0.1.0 SANITIZERS= tests/cluster/old_runs.py
"""

import json
import shutil
import tempfile
from pathlib import Path

from folders import FOLDERS, change_json
from harness import ROOT, TEXT, Cluster, read_metrics

OLD_RUNS = ROOT / "tests/migration/data"
BEGIN, END = "<|begin|>", "<|im_end|>"
COMPARED = ["step", "steps", "loss", "grad_norm", "lr", "val_loss"]

# Each run's data and flags; the step of its checkpoint; and its length, first and when it resumes.
RUNS = {
    "prompts": (["prompts.jsonl"], ["--global-batch", 2], 990, [], []),
    "folder": (["table.csv", "folder"], ["--seq-len", 16], 3, ["--epochs", 2], ["--epochs", 2]),
    "table": (["table.csv"], ["--global-batch", 4], 4, ["--steps", 4], ["--steps", 8]),
}


def command(name, out, metrics, length):
    paths, flags, *_ = RUNS[name]
    data = [word for path in paths for word in ["--data", OLD_RUNS / path]]
    places = ["--model", OLD_RUNS / "model", "--out", out, "--metrics", metrics]
    return ["hptrain", *places, *data, "--lora", 1, "--lr", 0.01, *flags, *length]


def copy_checkpoint(cluster, name):
    """Gives the run's --out, which gets the checkpoint unless it is there already."""
    out = cluster.folder / name
    if not out.exists():
        shutil.copytree(OLD_RUNS / "saved" / name / "checkpoints", out / "checkpoints")
    return out


def resume(cluster, name):
    """Gives the lines of the metrics."""
    out, metrics = copy_checkpoint(cluster, name), cluster.folder / f"{name}.jsonl"
    cluster.start(*command(name, out, metrics, RUNS[name][-1])).expect(0)
    return read_metrics(metrics)


def select(lines):
    return [{key: line[key] for key in COMPARED if key in line} for line in lines]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def write_inputs():
    model = shutil.copytree(FOLDERS / "llama3", OLD_RUNS / "model")
    change_json(model / "config.json", lambda config: config.update(max_position_embeddings=512))
    prose = " ".join(TEXT.read_text().split())
    words = prose.split()
    records = [
        {"prompt": f"{BEGIN}After {a}: ", "completion": b + END}
        for a, b in zip(words[:40], words[1:], strict=False)
    ]
    records += [{"system": "Be brief", "prompt": "Go on. ", "completion": prose}]
    records += [{"prompt": prose, "completion": "The end"}]
    write_records(OLD_RUNS / "prompts.jsonl", records[::-1])

    rows = "".join(
        f"{a.strip(',')},{b.strip(',')}\n" for a, b in zip(words, words[1:], strict=False)
    )
    (OLD_RUNS / "table.csv").write_text("prompt,completion\n" + rows)

    folder = OLD_RUNS / "folder"
    folder.mkdir()
    (folder / "README.md").write_text(f"{BEGIN}{prose[:200]}{END}")
    write_records(
        folder / "alpaca.txt", [{"instruction": word, "output": word} for word in words[:9]]
    )
    write_records(folder / "test.jsonl", [{"text": BEGIN + word + END} for word in words[:20]])
    write_records(
        folder / "train.jsonl", [{"text": word, "completion": "A"} for word in words[:60]]
    )


def record(cluster, name):
    _, _, step, length, _ = RUNS[name]
    out = cluster.folder / "first" / name
    first = command(name, out, cluster.metrics, length)
    cluster.start(*first, "--checkpoint-every", step, "--keep", 1000).expect(0)
    [checkpoint] = out.glob(f"checkpoints/step-{step:08}-*")
    kept = OLD_RUNS / "saved" / name
    shutil.copytree(checkpoint, kept / "checkpoints" / checkpoint.name)
    (kept / "expected.json").write_text(json.dumps(select(resume(cluster, name))) + "\n")


def main():
    shutil.rmtree(OLD_RUNS, ignore_errors=True)
    write_inputs()
    with tempfile.TemporaryDirectory(prefix="hp-", dir="/tmp") as folder:
        for name in RUNS:
            record(Cluster(Path(folder)), name)


if __name__ == "__main__":
    main()
