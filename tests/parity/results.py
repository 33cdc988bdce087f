#!/usr/bin/env python3
"""Compares what a run leaves in --out with its readers: the events with TensorBoard, the card with
huggingface_hub, and the step at which --patience ends it with the EarlyStoppingCallback of
`transformers`. It needs those three packages.

    tests/parity/results.py build/release/bin/hptrain
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from huggingface_hub import ModelCard
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import EarlyStoppingCallback

GOLDENS = Path(__file__).parent / "goldens"
TAGS = {"train/loss": "loss", "train/grad_norm": "grad_norm", "train/learning_rate": "lr"}
STEPS = 200


def train(hptrain: str, out: Path, *flags: object) -> list[dict[str, Any]]:
    """Returns the metrics' lines."""
    metrics = out.with_suffix(".jsonl")
    inputs = ["--model", GOLDENS / "folders/gpt2", "--data", GOLDENS / "folders/text.txt"]
    sizes = ["--seq-len", 8, "--global-batch", 4, "--val-samples", 8, "--eval-every", 2]
    rate = ["--lr", 0.01, "--schedule", "constant"]
    words = [hptrain, *inputs, *sizes, *rate, "--out", out, "--metrics", metrics, *flags]
    subprocess.run([str(word) for word in words], check=True, capture_output=True)
    return [json.loads(line) for line in metrics.read_text().splitlines()]


def validations_of(lines: list[dict[str, Any]]) -> dict[int, float]:
    return {
        line["step"] - 1 if "step" in line else line["steps"]: line["val_loss"]
        for line in lines
        if "val_loss" in line
    }


def check_events(reader: Any, lines: list[dict[str, Any]]) -> None:
    reader.Reload()
    steps = [line for line in lines if "step" in line]
    expected = {tag: {line["step"]: line[key] for line in steps} for tag, key in TAGS.items()}
    for tag, values in (expected | {"eval/loss": validations_of(lines)}).items():
        events = reader.Scalars(tag)
        assert [event.step for event in events] == list(values), tag
        assert all(math.isclose(e.value, values[e.step], rel_tol=2**-23) for e in events), tag


def stopping_step(validations: dict[int, float], patience: int) -> int:
    """The Trainer calls the callback, and then updates its best metric unless the step is 0."""
    callback: Any = EarlyStoppingCallback(patience)
    arguments = SimpleNamespace(metric_for_best_model="loss", greater_is_better=False)
    state = SimpleNamespace(best_metric=None)
    control = SimpleNamespace(should_training_stop=False)
    for step, loss in validations.items():
        callback.on_evaluate(arguments, state, control, {"eval_loss": loss})
        if control.should_training_stop:
            return step
        if step > 0 and (state.best_metric is None or loss < state.best_metric):
            state.best_metric = loss
    return STEPS


def main(hptrain: str, folder: Path) -> None:
    out = folder / "whole"
    lines = train(hptrain, out, "--steps", STEPS // 2)
    reader = EventAccumulator(str(out))
    check_events(reader, lines)
    lines = train(hptrain, out, "--steps", STEPS)
    check_events(reader, lines)
    check_events(EventAccumulator(str(out)), lines)
    print("TensorBoard reads the events, also while the run is resumed")

    card = ModelCard.load(out / "README.md")
    assert card.data.to_dict()["pipeline_tag"] == "text-generation"
    assert lines[-1]["weights_hash"] in card.text
    print("huggingface_hub reads the card")

    for patience in (1, 2, 3, 5, 8):
        done = train(hptrain, folder / str(patience), "--steps", STEPS, "--patience", patience)[-1]
        assert done["steps"] == stopping_step(validations_of(lines), patience)
        print(f"--patience {patience} stops after step {done['steps']}, as the callback does")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary))
