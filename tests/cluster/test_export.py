"""What --out gets of the source's files."""

import json
import os
import shutil

import pytest
from folders import FOLDERS, MIXED, copy_of, evaluate, set_keys

KEPT = {
    "LICENSE": b"\xef\xbb\xbfAs it is\r\n",
    ".gitattributes": b"*.bin filter=lfs\n",
    "modeling_own.py": b"import torch\n",
    "additional_chat_templates/tools.jinja": b"{{ tools }}",
    "figures/loss.png": b"\x89PNG\r\n\0\xff",
    "figures/large.pdf": b"version https://git-lfs.github.com/spec/v1\n",
    "original/params.json": b"{}",
    "training_args.bin": b"\x80",
}
OF_THE_RUN = {"README.md", "loss.svg", "events.out.tfevents.0.hptrain", "hptrain.conf"}
LEFT_BEHIND = [
    "runs/earlier/events.out.tfevents.1.host",
    *["pytorch_model-00001-of-00002.bin", "pytorch_model.bin.index.json", "tf_model.h5"],
    *["model.fp16.safetensors", "model.safetensors.index.fp16.json", "model.safetensors.3.part"],
    *["original/consolidated.00.pth", "onnx/model.onnx", "onnx/model.onnx_data", "Q4.GGUF"],
    *[".git/HEAD", ".cache/huggingface/x.metadata", "adapter/adapter_config.json"],
    *["checkpoints/step-00000009-1/manifest.json", "earlier/checkpoints/a", "earlier/config.json"],
]


def add_files(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)


def export(cluster, model, out, status=0):
    flags = ["--data", MIXED, "--seq-len", 8, "--steps", 1, "--lr", 0, "--out", out]
    return cluster.start(*cluster.hptrain("--model", model, *flags)).expect(status)


def list_files(folder):
    names = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    own = ("checkpoints/step-00000001", "checkpoints/.")
    return {name for name in names if not name.startswith(own)}


def model_files(family):
    names = {name for name in list_files(FOLDERS / family) if not name.startswith("model")}
    return names | {"model.safetensors"} | OF_THE_RUN


@pytest.mark.parametrize("place", ["out", "copy/tuned"])
def test_the_export_has_every_file_but_the_old_weights_and_loads_as_the_source(cluster, place):
    model, out = copy_of(cluster, "llama3"), cluster.folder / place
    add_files(model, KEPT | dict.fromkeys(LEFT_BEHIND, b"old"))
    export(cluster, model, out)
    assert list_files(out) == model_files("llama3") | set(KEPT)
    assert {name: (out / name).read_bytes() for name in KEPT} == KEPT
    assert evaluate(cluster, out) == evaluate(cluster, FOLDERS / "llama3")


def test_links_are_followed_so_that_the_export_outlives_the_hubs_cache(cluster):
    blobs, snapshot = copy_of(cluster, "gpt2", "blobs"), cluster.folder / "snapshot"
    add_files(blobs, {"LICENSE": b"free"})
    snapshot.mkdir()
    for blob in blobs.iterdir():
        (snapshot / blob.name).symlink_to(f"../blobs/{blob.name}")
    (snapshot / "up").symlink_to("..")
    (snapshot / "gone").symlink_to("nowhere")
    os.mkfifo(snapshot / "pipe")
    out = cluster.folder / "out"
    export(cluster, snapshot, out).expect(0, "gone is no file", "pipe is no file")
    shutil.rmtree(blobs)
    assert list_files(out) == model_files("gpt2") | {"LICENSE"}
    assert evaluate(cluster, out) == evaluate(cluster, FOLDERS / "gpt2")


def test_a_file_that_is_no_part_of_the_model_replaces_none_in_out(cluster):
    model, out = copy_of(cluster, "gpt2"), cluster.folder / "out"
    add_files(model, {"notes.md": b"theirs", "LICENSE": b"free"})
    add_files(out, {"notes.md": b"mine"})
    export(cluster, model, out)
    assert [(out / name).read_bytes() for name in ("notes.md", "LICENSE")] == [b"mine", b"free"]


def test_an_export_that_ends_early_has_no_config_and_the_next_run_completes_it(cluster):
    model, out = copy_of(cluster, "gpt2"), cluster.folder / "out"
    add_files(model, KEPT)
    add_files(out, {"figures": b"in the way"})
    export(cluster, model, out, 1).expect(1, "figures")
    assert not (out / "config.json").exists()
    (out / "figures").unlink()
    export(cluster, model, out)
    assert list_files(out) == model_files("gpt2") | set(KEPT)


@pytest.mark.parametrize(
    ("name", "ends", "listed"),
    [
        ("generation_config.json", [0, 1], [2, 0, 1]),
        ("generation_config.json", [0, 2], [0, 2]),
        ("generation_config.json", None, [2]),
        ("config.json", 0, [2, 0]),
    ],
)
def test_the_export_lists_the_end_token_as_the_trainer_of_transformers(cluster, name, ends, listed):
    """generate() reads config.json only if there is no generation_config.json."""
    model, out = copy_of(cluster, "gpt2"), cluster.folder / "out"
    (model / "generation_config.json").unlink()
    others = {"note": {"eos_token_id": '"}'}, "limit": float("inf"), "large": 10**30}
    set_keys(model / name, others | ({} if ends is None else {"eos_token_id": ends}))
    export(cluster, model, out)
    expected = json.loads((model / name).read_text()) | {"eos_token_id": listed}
    assert json.loads((out / name).read_text()) == expected
