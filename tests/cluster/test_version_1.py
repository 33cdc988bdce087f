"""Checkpoints of format version 1 are migrated as they are read, and mean what they meant."""

import json
import shutil
from pathlib import Path

import pytest
import released
from folders import set_keys
from harness import Cluster
from released import RELEASES, list_changed_settings, read_settings
from version_1 import RECORDED, STEPS, from_parts, in_default_folder, last_hash

EXPECTED = json.loads((RECORDED / "expected.json").read_text())
FIRST = RELEASES / "0.1.0"


def list_versions(folder: Path) -> list[int]:
    return [
        json.loads(path.read_text())["version"] for path in sorted(folder.rglob("manifest.json"))
    ]


def test_hpctl_shows_the_phrases_as_typed_settings(cluster: Cluster) -> None:
    settings = read_settings(cluster, FIRST / "qwen2")
    assert settings.pop("flags") == {
        **{"seq_len": 8, "micro_batch": 1, "global_batch": 2, "val_samples": 0},
        **{"no_shuffle": False, "precision": "f32", "lora": 2, "lora_alpha": 4, "seed": 0},
        **{"lr": 0.02, "schedule": "cosine", "warmup": 1, "betas": [0.9, 0.95]},
        **{"weight_decay": 0.01, "clip": 1},
    }
    assert settings.pop("training") == {
        **{"seed": 0, "optimizer": "AdamW", "schedule": "cosine", "warmup_steps": 1},
        **{"learning_rate": 0.02, "schedule_floor": 0, "beta1": 0.9, "beta2": 0.95},
        **{"epsilon": 1e-8, "weight_decay": 0.01, "clip": 1, "momentum": 0, "nesterov": False},
        **{"schedule_steps": 3, "micro_batches": 2},
    }
    assert settings == {
        "hptrain": {"rules": "0.1.0"},
        "model": {"v1_hash": "d404912fcda3a378"},
        "weights": {"source": "files", "hash": "c4965f37553f80b4"},
        "tokenizer": {"source": "files", "hash": "eb545c17502211ee"},
        "data": {"token_count": 77, "hash": "8ff3726c0bac407d"},
    }
    shown = cluster.start("hpctl", "checkpoint", "inspect", FIRST / "llama").expect(0).out
    assert ["--no-shuffle", "true"] in [line.split() for line in shown.splitlines()]


def test_a_finished_run_is_taken_up_with_its_hash(cluster: Cluster) -> None:
    [out] = shutil.copytree(RECORDED / "runs", cluster.folder / "runs").iterdir()
    run = cluster.start(*in_default_folder(cluster), "--out", out)
    run.expect(0, f"resuming after step {STEPS} ")
    assert last_hash(cluster) == EXPECTED["default_folder"]["weights_hash"]


def test_parts_are_joined_and_the_run_goes_on_in_version_2(cluster: Cluster) -> None:
    step, out = EXPECTED["parts"]["step"], cluster.folder / "out"
    shutil.copytree(RECORDED / "parts", out / "checkpoints")
    cluster.start(*from_parts(cluster, step)).expect(0, f"resuming after step {step} ")
    assert last_hash(cluster) == EXPECTED["parts"]["weights_hash"]
    [manifest] = out.rglob("manifest.json")
    assert manifest.read_text().count('"checksum"') == 1
    joined = shutil.copytree(manifest.parent, cluster.folder / "joined")
    assert read_settings(cluster, joined)["hptrain"] == {"rules": "0.2.0"}

    cluster.start(*from_parts(cluster, step + 1)).expect(0, f"resuming after step {step} ")
    assert list_versions(out) == [2, 2]
    assert list_changed_settings(cluster, joined, out) == ["training.schedule_steps"]


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gpt2", "resid_pdrop", 0),
        ("llama", "rope_theta", 500),
        ("qwen2", "rms_norm_eps", 0.001),
    ],
)
def test_a_changed_config_is_refused_by_its_hash_and_after_a_save_by_its_key(
    cluster: Cluster, name: str, key: str, value: float
) -> None:
    changed = cluster.folder / "changed"
    out = shutil.copytree(FIRST / name, cluster.folder / "out", ignore=lambda *_: ["model"])
    shutil.copytree(FIRST / name, changed / name)
    set_keys(changed / name / "model/config.json", {key: value})
    refused = [*released.training(changed, name, 5), "--out", out]
    cluster.start(*refused).expect(1, "since config.json has changed")
    cluster.start(*released.training(FIRST, name, 4), "--out", out).expect(0)
    assert list_versions(out) == [1, 2]
    cluster.start(*refused).expect(1, f"since {key} in config.json has changed from")


def test_a_changed_flag_is_refused_by_name(cluster: Cluster) -> None:
    out = shutil.copytree(FIRST / "gpt2/checkpoints", cluster.folder / "out/checkpoints").parent
    run = cluster.start(*released.training(FIRST, "gpt2", 5), "--out", out, "--no-shuffle")
    run.expect(1, "the checkpoint was made without --no-shuffle")
