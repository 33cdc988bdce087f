"""Training on a GPU gives the CPU's bits: alone, beside CPU workers under every plan, through the
loss of a worker or of its device, and across checkpoints. Where it can be, the oracle is a hash of
one_hash.json. HP_TEST_DEVICE names the GPU, and HP_TEST_THOROUGH=1 adds the longer cases."""

import json
import os
import re
import signal
from dataclasses import replace

import pytest
from harness import BUILD, LONG_PATIENCE, read_metrics, wait_until
from one_hash import HASHES, LLAMA, LONG_RUNS, SHORT_RUNS, TEXT, Run, list_flags
from test_families import NAMES, make_model, training
from test_recovery import results

GPU = os.environ.get("HP_TEST_DEVICE", "opencl")
THOROUGH = bool(os.environ.get("HP_TEST_THOROUGH"))
FRAGILE = BUILD / "tests/cluster/fragile_worker"
COMMITTED = json.loads(HASHES.read_text())
GPT2 = SHORT_RUNS["short gpt2"]
QWEN3 = Run(LLAMA | {"model_type": "qwen3", "tie_word_embeddings": True}, 4, TEXT)
SHORT_TEXT = [*TEXT[:2], "--seq-len", 3]

thorough = pytest.mark.skipif(not THOROUGH, reason="it needs HP_TEST_THOROUGH")


def cases(usual, longer):
    return [*usual, *(longer if THOROUGH else [])]


@pytest.fixture(autouse=True)
def share_compiled_kernels(cluster):
    if "HP_CACHE_DIR" in os.environ:
        cluster.environment["HP_CACHE_DIR"] = os.environ["HP_CACHE_DIR"]


def start(cluster, devices, *argv, flags=(), **variables):
    """A worker on each device. One alone needs no launcher."""
    cluster.metrics.unlink(missing_ok=True)
    if len(devices) == 1 and not flags:
        return cluster.start(*argv, HP_DEVICE=devices[0], **variables)
    flags = ["--devices", ",".join(devices), *flags]
    return cluster.launch(len(devices), *argv, flags=flags, **variables)


def finish(cluster, process, *messages):
    """Gives the weights' hash. The process may have kernels to compile."""
    process.wait(LONG_PATIENCE)
    process.expect(0, *messages)
    return read_metrics(cluster.metrics)[-1]["weights_hash"]


def train(cluster, run, devices, *flags, **variables):
    saving = [] if "--out" in flags else ["--no-save"]
    words = list_flags(cluster, run, *saving, *flags)
    return finish(cluster, start(cluster, devices, "hptrain", *words, **variables))


def expect_steps_on_device(cluster):
    steps = [line for line in read_metrics(cluster.metrics) if "step" in line]
    assert steps
    assert {line["host_ops"] for line in steps} == {0}
    assert {line["device_waits"] for line in steps} <= {1, 2}


# ---- Alone ----


@pytest.mark.parametrize(
    "name",
    cases(
        ["short gpt2", "short llama", "short llama in bf16", "short lora"],
        ["short gpt2 in bf16", "short wide llama", *LONG_RUNS],
    ),
)
def test_a_gpu_takes_whole_steps_to_the_committed_hash(cluster, name):
    assert train(cluster, (SHORT_RUNS | LONG_RUNS)[name], [GPU]) == COMMITTED[name]
    expect_steps_on_device(cluster)


def test_qwen3_has_the_hash_of_the_cpu(cluster):
    assert train(cluster, QWEN3, ["cpu"]) == train(cluster, QWEN3, [GPU])
    expect_steps_on_device(cluster)


@thorough
@pytest.mark.parametrize("name", NAMES)
def test_every_family_has_the_hash_of_the_cpu(cluster, name):
    command = training(cluster, make_model(cluster, name), "--steps", 2)
    on_cpu, on_gpu = (finish(cluster, start(cluster, [each], *command)) for each in ["cpu", GPU])
    assert on_gpu == on_cpu
    expect_steps_on_device(cluster)


@pytest.mark.parametrize(
    "flags", cases(["--recompute selective --swap ."], ["--recompute full", "--swap ."])
)
def test_saving_memory_changes_no_bit_and_adds_no_wait(cluster, flags):
    assert train(cluster, GPT2, [GPU], *flags.split()) == COMMITTED["short gpt2"]
    expect_steps_on_device(cluster)


# ---- Beside other workers ----


@pytest.mark.parametrize("route", cases(["shm"], ["direct", "broker"]))
def test_buckets_pass_through_the_host_without_more_waits(cluster, route):
    """The gradients fill two buckets, and each worker has two subtrees of five micro-batches."""
    wide = Run(LLAMA | {"hidden_size": 64, "intermediate_size": 3500}, 2, SHORT_TEXT, batch=5)
    expected = train(cluster, wide, ["cpu"])
    assert train(cluster, wide, [GPU, GPU], HP_ROUTE=route) == expected
    expect_steps_on_device(cluster)


@pytest.mark.parametrize(
    ("plan", "devices"),
    cases(
        [
            ("--zero 1", [GPU, "cpu"]),
            ("--zero 3", ["cpu", GPU]),
            ("--mesh pp=2", [GPU, GPU]),
            ("--mesh dp=4", ["cpu", "cpu", "cpu", GPU]),  # which has more workers than work
        ],
        [
            ("--zero 2", [GPU, GPU]),
            ("--mesh dp=2,shard=2", [GPU, "cpu", "cpu", GPU]),
            ("--mesh pp=2,shard=2 --pipeline gpipe", [GPU, "cpu", GPU, "cpu"]),
        ],
    ),
    ids=lambda each: each if isinstance(each, str) else ",".join(each),
)
def test_a_plan_keeps_the_committed_hash(cluster, plan, devices):
    assert train(cluster, GPT2, devices, *plan.split()) == COMMITTED["short gpt2"]


@pytest.mark.parametrize("mesh", cases(["tp=2"], ["tp=2,shard=2"]))
def test_tensor_parallelism_has_the_hash_that_it_has_on_cpus(cluster, mesh):
    pairs = mesh.count("=")
    expected = train(cluster, QWEN3, ["cpu", "cpu"] * pairs, "--mesh", mesh)
    assert train(cluster, QWEN3, [GPU, "cpu"] * pairs, "--mesh", mesh) == expected


@thorough
def test_a_pipeline_on_gpus_samples_what_a_cpu_does(cluster):
    words = list_flags(cluster, replace(GPT2, steps=1), "--no-save", "--sample", 5)
    alone = start(cluster, ["cpu"], "hptrain", *words).expect(0)
    stages = start(cluster, [GPU, GPU], "hptrain", *words, "--mesh", "pp=2")
    assert finish(cluster, stages)
    assert stages.out.replace("[0] ", "") == alone.out != ""


# ---- Checkpoints ----

STEADY = ["--schedule", "constant", "--out", "out"]


def test_a_checkpoint_moves_between_a_gpu_and_a_cpu_with_its_best_weights(cluster):
    def train_until(steps, device, out):
        flags = ["--val-samples", 2, "--eval-every", 1, "--keep-best", "--lr", 0.5]
        return train(cluster, replace(GPT2, steps=steps), [device], *flags, *STEADY, "--out", out)

    def read_shards(out):
        last = max((cluster.folder / out).glob("**/step-*"))
        return [path.read_bytes() for path in sorted(last.glob("*.safetensors"))]

    expected = train_until(6, "cpu", "unbroken")
    losses = [line["val_loss"] for line in read_metrics(cluster.metrics) if "val_loss" in line]
    assert min(losses[:2]) < min(losses[2:]), "the best weights must be ones that a GPU has kept"
    for steps, device in [(2, GPU), (4, "cpu"), (6, GPU)]:
        found = train_until(steps, device, "moved")
        assert read_metrics(cluster.metrics)[0]["step"] == steps - 1
    assert found == expected
    assert read_shards("moved") == read_shards("unbroken") != []


# ---- Failures ----


def expect_kills_to_change_nothing(cluster, run, victims, *flags):
    """Rank 0 has the GPU. The job is stopped afterwards, and a CPU takes its last two steps."""

    def count_recoveries():
        return len(re.findall(r"going on .* on 2 of 2 workers", job.err))

    cluster.start_daemon()
    words = list_flags(cluster, replace(run, steps=10**8), *STEADY, *flags)
    launching = ["--job", "job", "--daemon", cluster.address, "--min-workers", 1]
    job = start(cluster, [GPU, "cpu"], "hptrain", *words, flags=launching)
    for earlier, victim in enumerate(victims):
        cluster.await_more_steps()
        cluster.signal_worker("job", victim, signal.SIGKILL)
        wait_until(lambda earlier=earlier: count_recoveries() > earlier)
    cluster.await_more_steps()
    job.signal(signal.SIGTERM)
    job.expect(3)
    rest = replace(run, steps=read_metrics(cluster.metrics)[-1]["step"] + 2)
    resumed = train(cluster, rest, ["cpu"], *STEADY)
    assert len(read_metrics(cluster.metrics)) == 3
    assert resumed == train(cluster, rest, ["cpu"], *STEADY, "--out", "undisturbed")


def test_a_job_of_a_gpu_and_a_cpu_keeps_its_hash_when_either_is_killed(cluster):
    expect_kills_to_change_nothing(cluster, GPT2, [0, 1])


@thorough
def test_a_gpu_whose_shard_changes_reads_its_base_weights_again(cluster):
    """The embedding is so large that it is hashed a few rows at a time."""
    large = Run(LLAMA | {"hidden_size": 64, "vocab_size": 20000}, 2, SHORT_TEXT)
    expected = train(cluster, large, ["cpu"], "--out", "base")
    assert train(cluster, large, [GPU, "cpu"], "--zero", 3) == expected
    tuning = Run(cluster.folder / "base", 2, [*SHORT_TEXT, "--lora", 2, "--base-dtype", "q8"])
    assert train(cluster, tuning, [GPU, "cpu"], "--zero", 3) == train(cluster, tuning, ["cpu"])
    expect_kills_to_change_nothing(cluster, tuning, [1], "--zero", 3)


@pytest.mark.parametrize(
    ("devices", "place", "variables"),
    cases(
        [
            ([GPU, "cpu"], "step 5", {}),
            ([GPU], "step 6", {"FOLDER": "saved"}),
            ([GPU, "cpu"], "between 6", {"FOLDER": "saved", "MESH": "shard=2", "ZERO": 3}),
        ],
        [
            ([GPU, "cpu"], "evaluation 6", {}),
            ([GPU, "cpu"], "saving 12", {"FOLDER": "saved"}),
            ([GPU, "cpu"], "finishing 12", {}),
            ([GPU, "cpu"], "step 5", {"FOLDER": "saved", "MESH": "pp=2"}),
        ],
    ),
    ids=lambda each: each if isinstance(each, str) else ",".join(each),
)
def test_a_lost_device_is_a_lost_worker(cluster, devices, place, variables):
    """The program has running statistics too, and batch norm, which runs through the host. Its
    second step is skipped as not finite."""
    undisturbed = cluster.folder / "undisturbed.jsonl"
    cluster.start(FRAGILE, METRICS=undisturbed, BAD_STEPS="2 2").expect(0)
    cluster.start_daemon()
    run = start(
        cluster,
        devices,
        FRAGILE,
        flags=["--job", "job", "--daemon", cluster.address],
        METRICS=cluster.metrics,
        BAD_STEPS="2 2",
        MISHAPS=f"0 unplug {place}",
        HP_DEVICE_FAULT_FILE="unplugged",
        **variables,
    )
    finish(cluster, run, "rank 0 is started again")
    assert results(cluster.metrics) == results(undisturbed)
    [loss] = [event for event in cluster.query("events", "job") if event["kind"] == "lost"]
    assert loss["rank"] == 0
    assert "has lost its device" in json.dumps(loss)
