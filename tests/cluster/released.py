"""What tests/released keeps of each release, as record_release.py makes it and test_released.py
checks it."""

import json
import re
import subprocess
from pathlib import Path

from harness import BUILD, ROOT, Cluster, fetch, keep_last_flags, read_metrics

RELEASES = ROOT / "tests/released"
LIBRARY = BUILD / "lib/libhpclient.so"
SAVED_STEPS = 3
LATER_STEPS = 2
FOREVER = ["--keep-days", 36500]

# With the flags of each. The last has weights, a tokenizer and prompts.
MODELS = {
    "gpt2": ["--schedule", "constant"],
    "llama": ["--schedule", "constant", "--no-shuffle"],
    "qwen2": ["--lora", 2, "--warmup", 1],
}


def training(folder, name, steps):
    [data] = (folder / name).glob("data.*")
    return [
        *["hptrain", "--model", folder / name / "model", "--data", data, "--steps", steps],
        *["--seq-len", 8, "--micro-batch", 1, "--global-batch", 2, "--lr", 0.02],
        *keep_last_flags("--warmup", 2, *MODELS[name]),
    ]


def read_settings(cluster: Cluster, folder: Path) -> dict[str, dict[str, object]]:
    """The settings of a folder's best checkpoint, as they are after migration."""
    shown = cluster.start("hpctl", "checkpoint", "inspect", folder, "--json").expect(0)
    return json.loads(shown.out)["settings"]


def list_changed_settings(cluster: Cluster, earlier: Path, later: Path) -> list[str]:
    """Those of one folder's checkpoint that another's lacks or has otherwise. Of a model, version 1
    has only a hash, which the resume itself has checked."""
    then, now = read_settings(cluster, earlier), read_settings(cluster, later)
    assert "program" not in then | now, "a setting of hptrain or the library is not typed"
    assert "vocab_size" in now["model"]
    then["model"].pop("v1_hash", None)
    return [
        f"{section}.{key}"
        for section, values in then.items()
        for key, value in values.items()
        if (type(value), value) != (type(kept := now.get(section, {}).get(key)), kept)
    ]


def query_all(cluster):
    answers = {"jobs": cluster.query("jobs"), "events": cluster.query("events")}
    for job in answers["jobs"]:
        del job["daemon"]
        for query in ["workers", "mesh", "layouts"]:
            answers[f"{query} {job['name']}"] = cluster.query(query, job["name"])
    return answers


def list_families(page):
    return dict(re.findall(r"^# TYPE (\w+) (\w+)", fetch(f"{page}/metrics")[1], re.MULTILINE))


def describe_metrics(path):
    """The type of each field, in the last step's line and in the line that ends the run."""
    last_lines = read_metrics(path)[-2:]
    return [{name: type(value).__name__ for name, value in line.items()} for line in last_lines]


def describe_abi(path, with_private_types=False):
    brevity = ["--no-corpus-path", "--no-comp-dir-path", "--no-show-locs", "--short-locs"]
    brevity += ["--type-id-style", "hash"]
    scope = ["--exported-interfaces-only", "--drop-undefined-syms", "--no-elf-needed"]
    scope += [] if with_private_types else ["--suppressions", RELEASES / "private.abignore"]
    subprocess.run(["abidw", *brevity, *scope, "--out-file", path, LIBRARY.resolve()], check=True)
