"""Writes data for hptrain, and reads back what it makes of that."""

import json

from folders import change_json, copy_of
from harness import TEXT

RECORDS = json.loads((TEXT.parent / "records.json").read_text())


def written(cluster, name, contents):
    path = cluster.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return path


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def pairs(count, topic="q"):
    return as_lines({"prompt": f"{topic}{n:03}=", "completion": topic} for n in range(count))


def llama_with(cluster, positions):
    model = copy_of(cluster, "llama3")
    change_json(model / "config.json", lambda c: c.update(max_position_embeddings=positions))
    return model


def start_tokenize(cluster, data, *flags):
    """Its tokens are bytes."""
    return cluster.start("hptrain", "tokenize", "--model", cluster.model(), "--data", data, *flags)


def text_of(run):
    return bytes(map(int, run.expect(0).out.split())).decode()


def measure(cluster, model, data, *flags):
    run = cluster.start("hptrain", "eval", "--model", model, "--data", data, "--json", *flags)
    return json.loads(run.expect(0).out)
