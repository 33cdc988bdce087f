"""What tests/released keeps of each release, as record_release.py makes it and test_released.py
checks it."""

import re
import subprocess

from harness import BUILD, ROOT, fetch, keep_last_flags, read_metrics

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


def describe_abi(path):
    brevity = ["--no-corpus-path", "--no-comp-dir-path", "--no-show-locs", "--short-locs"]
    brevity += ["--type-id-style", "hash"]
    scope = ["--exported-interfaces-only", "--drop-undefined-syms", "--no-elf-needed"]
    scope += ["--suppressions", RELEASES / "private.abignore"]
    subprocess.run(["abidw", *brevity, *scope, "--out-file", path, LIBRARY.resolve()], check=True)
