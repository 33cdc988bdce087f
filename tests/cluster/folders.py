"""The tiny model folders that tests/parity/make_folder_goldens.py wrote with `transformers`."""

import json
import shutil

from harness import TEXT
from tensor_files import Stored, read_tensors, write_tensors

FOLDERS = TEXT.parent / "folders"
FAMILIES = ["gpt2", "smollm", "llama3", "qwen2"]
MIXED = FOLDERS / "text.txt"


def expected_of(family):
    return json.loads((FOLDERS / f"{family}.json").read_text())


def copy_of(cluster, family, name="copy"):
    return shutil.copytree(FOLDERS / family, cluster.folder / name)


def change_json(path, change):
    contents = json.loads(path.read_text())
    change(contents)
    path.write_text(json.dumps(contents))


def set_keys(path, keys):
    """It makes a file that is not there."""
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | keys))


def change_weights(model, change, name="model.safetensors"):
    tensors = read_tensors(model / name)
    change(tensors)
    write_tensors(model / name, tensors)


def widen_vocabulary(model, table, rows):
    """Repeats the rows of the embedding, to which the head is tied."""

    def widen(tensors):
        old = tensors[table]
        data = (old.data * 2)[: len(old.data) // old.shape[0] * rows]
        tensors[table] = Stored(old.dtype, [rows, old.shape[1]], data)

    change_weights(model, widen)
    set_keys(model / "config.json", {"vocab_size": rows})


def tokenize(cluster, model, data):
    run = cluster.start("hptrain", "tokenize", "--model", model, "--data", data).expect(0)
    return [int(line) for line in run.out.splitlines()]


def evaluation(model, *flags):
    return ["hptrain", "eval", "--model", model, "--data", MIXED, "--seq-len", 24, "--json", *flags]


def evaluate(cluster, model, *flags):
    return json.loads(cluster.start(*evaluation(model, *flags)).expect(0).out)
