"""Records what later releases must keep to, in a new folder of tests/released.

BUILD_DIR=build/release SANITIZERS= PYTHONPATH=build/release/tests/cluster \\
    python3 tests/cluster/record_release.py
"""

import json
import shutil
import signal
import tempfile
from pathlib import Path

import conversation
import interfaces
from harness import TEXT, Cluster, read_metrics
from released import (
    FOREVER,
    LATER_STEPS,
    MODELS,
    RELEASES,
    SAVED_STEPS,
    describe_abi,
    describe_metrics,
    list_families,
    query_all,
    training,
)

SIZES = {"vocab_size": 256, "num_hidden_layers": 1, "num_attention_heads": 1, "hidden_size": 4}
SIZES |= {"max_position_embeddings": 8, "initializer_range": 0.5, "tie_word_embeddings": True}
SCALING = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
SCALING |= {"original_max_position_embeddings": 16}
CONFIGS = {
    "gpt2": {"model_type": "gpt2", **SIZES},
    "llama": {"model_type": "llama", "intermediate_size": 6, "rope_scaling": SCALING, **SIZES},
}


def write_inputs(folder):
    for name, config in CONFIGS.items():
        (folder / name / "model").mkdir(parents=True)
        write_json(folder / name / "model/config.json", config)
        shutil.copy(TEXT, folder / name / "data.txt")
    shutil.copytree(TEXT.with_name("folders") / "qwen2", folder / "qwen2/model")
    sums = [{"prompt": f"{n}+1=", "completion": f"{n + 1}"} for n in range(12)]
    write_lines(folder / "qwen2/data.jsonl", sums)


def write_lines(path, values):
    path.write_text("".join(json.dumps(value) + "\n" for value in values))


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n")


def record_checkpoint(cluster, folder, name):
    out, metrics = cluster.folder / name, cluster.folder / f"{name}.jsonl"
    flags = ["--zero", 3, "--out", out, "--metrics", metrics]
    cluster.launch(2, *training(folder, name, SAVED_STEPS), *flags).expect(0)
    shutil.copytree(out / "checkpoints", folder / name / "checkpoints", ignore=lambda *_: [".lock"])
    weights_hash = read_metrics(metrics)[-1]["weights_hash"]
    metrics.unlink()
    cluster.launch(2, *training(folder, name, SAVED_STEPS + LATER_STEPS), *flags).expect(0)
    *steps, _ = read_metrics(metrics)
    later = [{key: step[key] for key in ["step", "loss", "grad_norm", "lr"]} for step in steps]
    expected = {"weights_hash": weights_hash, "later": later, "metrics": describe_metrics(metrics)}
    write_json(folder / name / "expected.json", expected)


def record_database(cluster, folder):
    state = cluster.folder / "state"
    page = cluster.start_daemon_with_page("--state-dir", state, *FOREVER)
    daemon = cluster.processes[-1]
    write_json(folder / "prometheus.json", list_families(page))
    to_daemon = ["--daemon", cluster.address]
    trained = [*training(folder, "gpt2", 2), "--zero", 3]
    cluster.launch(2, *trained, flags=[*to_daemon, "--job", "finished"], HP_HOST="a").expect(0)
    cluster.launch(1, "false", flags=[*to_daemon, "--job", "failed"]).expect(1)
    cluster.start("hpctl", "declare", "declared", "--mesh", "dp=2,tp=2", *to_daemon).expect(0)
    write_json(folder / "queries.json", query_all(cluster))
    daemon.signal(signal.SIGTERM)
    daemon.expect(0)
    shutil.copytree(state, folder / "state")


def record_conversation(cluster, folder):
    cluster.start_daemon("--lease", 600)
    daemon, cluster.address = cluster.address, f"ipc://{cluster.folder}/front.sock"
    command = [*training(folder, "gpt2", 1), "--val-samples", 0]
    workers = [
        cluster.start_worker(rank, 2, *command, HP_ROUTE="broker", HP_HOST="a") for rank in (0, 1)
    ]
    lines = conversation.record(
        cluster.address, daemon, lambda: all(each.popen.poll() is not None for each in workers)
    )
    for worker in workers:
        worker.expect(0)
    write_lines(folder / "conversation.jsonl", lines)


def main():
    with tempfile.TemporaryDirectory(prefix="hp-", dir="/tmp") as scratch:
        cluster = Cluster(Path(scratch))
        folder = RELEASES / cluster.start("hpd", "--version").expect(0).out.split()[-1]
        folder.mkdir(parents=True)
        write_inputs(folder)
        try:
            describe_abi(folder / "libhpclient.abi")
            write_json(folder / "interfaces.json", interfaces.list_all())
            for name in MODELS:
                record_checkpoint(cluster, folder, name)
            record_database(cluster, folder)
            record_conversation(cluster, folder)
        finally:
            cluster.close()


if __name__ == "__main__":
    main()
