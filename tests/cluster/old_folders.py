"""Model folders that release 0.1.0 read otherwise than today's, and runs that it began on them.

To record those again:  BUILD_DIR=BUILD_OF_0.1.0 SANITIZERS= python3 tests/cluster/old_folders.py
"""

import json
import shutil
import tempfile
from pathlib import Path

from folders import set_keys, widen_vocabulary
from harness import ROOT, Cluster, read_metrics
from tensor_files import Stored, read_tensors, write_tensors

RECORDED = ROOT / "tests/migration/folders"
ORIGINAL = ROOT / "tests/released/0.1.0/qwen2/model"
SAVED_STEPS, ALL_STEPS = 1, 3
TEXT = "the<|im_start|> 1234567 e\u0301x\u0323y<tool>in<|im_start|>"


def change_tokenizer(model):
    whole = json.loads((model / "tokenizer.json").read_text())
    whole["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = r"\w{1,2}+"
    (model / "tokenizer.json").write_text(json.dumps(whole))
    added = {"extra_special_tokens": ["<tool>"], "split_special_tokens": True}
    set_keys(model / "tokenizer_config.json", added)
    set_keys(model / "special_tokens_map.json", {"eos_token": "<|endoftext|>"})


def change_settings(model):
    rope = {"rope_scaling": {}, "rope_parameters": {"rope_theta": 3.0}}
    unread = {"architectures": ["Qwen2ForSequenceClassification"], "pad_token_id": 1}
    set_keys(model / "config.json", rope | unread | {"transformers_weights": "best.safetensors"})


def add_other_weights(model):
    """A stale tensor in the first shard, a classifier's head, and an adapter."""
    names = read_tensors(model / "model.safetensors")
    (model / "model.safetensors").rename(model / "b.safetensors")
    stale = {
        "model.norm.weight": Stored.of([2] * 8, [8]),
        "score.weight": Stored.of([1] * 8, [1, 8]),
    }
    write_tensors(model / "a.safetensors", stale)
    places = {"score.weight": "a.safetensors"} | dict.fromkeys(names, "b.safetensors")
    set_keys(model / "model.safetensors.index.json", {"weight_map": places})
    set_keys(model / "adapter_config.json", {"peft_type": "LORA", "r": 1})
    prefix = "base_model.model.model.layers.0.mlp.up_proj"
    factors = {
        f"{prefix}.lora_A.weight": Stored.of([1] * 8, [1, 8]),
        f"{prefix}.lora_B.weight": Stored.of([1] * 11, [11, 1]),
    }
    write_tensors(model / "adapter_model.safetensors", factors)


def remove_weights(model):
    (model / "model.safetensors").unlink()


def remove_tokenizer(model):
    (model / "tokenizer.json").unlink()
    widen_vocabulary(model, "model.embed_tokens.weight", 600)


# What is done to the folder, and the flags.
CASES = {
    "unread_keys": ([change_tokenizer, change_settings, add_other_weights], []),
    "no_weights": ([remove_weights], ["--lora", 1]),
    "no_tokenizer": ([remove_tokenizer], ["--lora", 1]),
}


def train(cluster, name, steps):
    """Goes on in the cluster's folder `out`, and gives the lines of the metrics that are new."""
    changes, flags = CASES[name]
    model, data = cluster.folder / "model", cluster.folder / "data.jsonl"
    if not model.exists():
        shutil.copytree(ORIGINAL, model)
        for change in changes:
            change(model)
        data.write_text(3 * (json.dumps({"text": TEXT}) + "\n"))
    before = len(read_metrics(cluster.metrics))
    cluster.start(
        *["hptrain", "--model", model, "--data", data, "--steps", steps, *flags, "--lr", 0.05],
        *["--seq-len", 16, "--micro-batch", 1, "--global-batch", 4, "--schedule", "constant"],
        *["--out", cluster.folder / "out", "--metrics", cluster.metrics],
    ).expect(0)
    return read_metrics(cluster.metrics, before)


def record(cluster, name):
    saved = train(cluster, name, SAVED_STEPS)[-1]
    shutil.copytree(
        cluster.folder / "out/checkpoints",
        RECORDED / name / "checkpoints",
        ignore=shutil.ignore_patterns(".*"),
    )
    *steps, _ = train(cluster, name, ALL_STEPS)
    later = [{key: step[key] for key in ("loss", "grad_norm")} for step in steps]
    expected = {"weights_hash": saved["weights_hash"], "later": later}
    (RECORDED / name / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    shutil.rmtree(RECORDED, ignore_errors=True)
    for case in CASES:
        with tempfile.TemporaryDirectory() as folder:
            record(Cluster(Path(folder)), case)
