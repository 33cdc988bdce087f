"""--base-dtype gives the run of a float32 folder with the rounded values, which NumPy computes here
as docs/arithmetic.md defines them."""

import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from folders import change_weights, evaluate
from harness import ENDLESS, count_places, read_metrics, wait_until
from tensor_files import Stored, read_tensors
from test_families import make_model

BLOCK = 32
SMALL = ["--seq-len", 12, "--micro-batch", 1, "--global-batch", 4, "--val-samples", 0]
LORA = [*SMALL, "--lora", 2, "--lr", 0.01, "--schedule", "constant", "--steps", 2]
TABLE = "model.embed_tokens.weight"


def to_array(stored):
    return np.frombuffer(stored.data, np.float32).reshape(stored.shape)


def round_to_bfloat16(matrix):
    bits = matrix.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def round_to_blocks(matrix, kind):
    rows, columns = matrix.shape
    blocks = np.pad(matrix, [(0, 0), (0, -columns % BLOCK)]).reshape(rows, -1, BLOCK)
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(2)[..., None], 2)
    scale = np.abs(extreme) / np.float32(127) if kind == "q8" else extreme / np.float32(-8)
    scaled = blocks * (np.float32(1) / scale)
    if kind == "q8":
        integers = np.trunc(scaled.astype(np.float64) + np.copysign(0.5, scaled)).astype(int)
    else:
        integers = np.minimum((scaled + np.float32(8.5)).astype(int), 15) - 8
    values = integers.astype(np.float32) * scale.astype(np.float16).astype(np.float32)
    return values.reshape(rows, -1)[:, :columns]


def rounded_copy(model, kind, stored_as="F32"):
    def round_all(tensors):
        for name, tensor in tensors.items():
            if len(tensor.shape) != 2:
                continue
            matrix = to_array(tensor)
            values = round_to_bfloat16(matrix) if kind == "bf16" else round_to_blocks(matrix, kind)
            if stored_as == "BF16":
                values = (values.view(np.uint32) >> 16).astype(np.uint16)
            tensors[name] = Stored(stored_as, tensor.shape, values.tobytes())

    copy = shutil.copytree(model, model.with_name(f"{model.name}-{kind}-{stored_as}"))
    change_weights(copy, round_all)
    return copy


def make_any(cluster, name):
    if name != "gpt2":
        return make_model(cluster, name)
    config = cluster.model("config", n_embd=64, n_layer=1)
    command = cluster.hptrain("--model", config, *SMALL, "--steps", 1, "--out", name)
    cluster.start(*command).expect(0)
    return cluster.folder / name


def training(cluster, model, *flags):
    return cluster.hptrain("--model", model, *LORA, *flags)


def hash_of(run):
    return re.search(r"weights_hash (\w+)", run.expect(0).err)[1]


def train(cluster, model, *flags, workers=1, **variables):
    command = training(cluster, model, *flags)
    if workers == 1:
        return hash_of(cluster.start(*command, **variables))
    return hash_of(cluster.launch(workers, *command, **variables))


@pytest.mark.parametrize(
    ("name", "kind", "flags"),
    [
        ("qwen3", "q4", ""),
        ("qwen3", "q8", "--precision bf16"),
        ("phi3", "q8", "--lora-dropout 0.1 --recompute full"),
        ("gemma3", "bf16", ""),
        ("gpt2", "q4", ""),
        # The first two divide rows inside a block, and the third between blocks.
        ("qwen3", "q4", "--mesh tp=2"),
        ("phi3", "q8", "--mesh tp=2"),
        ("gpt2", "q4", "--mesh tp=2"),
    ],
)
def test_a_run_has_the_hash_of_float32_with_the_rounded_values(cluster, name, kind, flags):
    model = make_any(cluster, name)
    workers = count_places(flags)
    expected = train(cluster, rounded_copy(model, kind), *flags.split(), workers=workers)
    assert train(cluster, model, "--base-dtype", kind, *flags.split(), workers=workers) == expected


def test_workers_plans_and_kernel_families_give_one_hash(cluster):
    model = make_model(cluster, "qwen3")
    flags = ["--base-dtype", "q4", "--lora-tokens", "a,e"]
    expected = train(cluster, model, *flags)
    assert train(cluster, model, *flags, HP_KERNELS="plain") == expected
    for plan in ["--mesh dp=2", "--mesh dp=2 --zero 1", "--mesh dp=3 --zero 3", "--mesh pp=2"]:
        assert train(cluster, model, *flags, *plan.split(), workers=count_places(plan)) == expected


def test_a_stage_sends_read_only_float32_weights_over_any_route(cluster):
    model = make_model(cluster, "qwen3")
    staged = train(cluster, model, "--mesh", "pp=2", workers=2, HP_ROUTE="broker")
    assert staged == train(cluster, model)


def test_rows_that_train_stand_in_for_the_quantized_ones(cluster):
    """Rounding these values again changes none, so the rows start alike."""
    model = rounded_copy(make_model(cluster, "qwen3"), "q4")
    tokens = ["--lora-tokens", "a,e"]
    assert train(cluster, model, *tokens, "--base-dtype", "q4") == train(cluster, model, *tokens)


def weight_bytes(cluster, model, *flags):
    shutil.copytree(model, cluster.model(), dirs_exist_ok=True)
    return cluster.dry_run("--lora", 1, *flags)[0]["weights"]


def test_bfloat16_stays_so_and_is_the_same_run_as_float32(cluster):
    model = rounded_copy(make_model(cluster, "qwen3"), "bf16", "BF16")
    tensors = read_tensors(model / "model.safetensors").values()
    stored = sum(len(tensor.data) for tensor in tensors if len(tensor.shape) == 2)
    saved = weight_bytes(cluster, model, "--base-dtype", "f32") - weight_bytes(cluster, model)
    assert saved == pytest.approx(stored, rel=0.01)
    train(cluster, model, "--base-dtype", "f32", "--out", "out")
    resumed = cluster.start(*training(cluster, model, "--steps", 3, "--out", "out"))
    expected = train(cluster, model, "--steps", 3, "--base-dtype", "f32")
    assert hash_of(resumed.expect(0, "resuming after step 2")) == expected


def test_a_quantized_run_resumes_only_as_such_and_is_verified(cluster):
    model = make_model(cluster, "qwen3")
    saving = ["--out", "out", "--checkpoint-every", 1]
    train(cluster, model, "--base-dtype", "q8", *saving)
    longer = training(cluster, model, *saving, "--steps", 3)
    cluster.start(*longer).expect(1, "--base-dtype has changed from q8 to f32")
    resumed = cluster.start(*longer, "--base-dtype", "q8").expect(0, "resuming after step 2")
    assert hash_of(resumed) == train(cluster, model, "--base-dtype", "q8", "--steps", 3)
    assert "the same bits" in cluster.start("hptrain", "verify", "out").expect(0).out


@pytest.mark.parametrize(("name", "plan"), [("qwen3", "--mesh pp=2"), ("gpt2", "--mesh tp=2")])
def test_the_export_has_the_adapter_merged_into_the_original_weights(cluster, name, plan):
    model = make_any(cluster, name)
    flags = ["--base-dtype", "q4", "--lora-tokens", "a", "--out", "out", *plan.split()]
    train(cluster, model, *flags, workers=2)
    cluster.start("hptrain", "export", "--model", "out/adapter", "--out", "merged").expect(0)
    written = read_tensors(cluster.folder / "out/model.safetensors")
    for name, tensor in read_tensors(cluster.folder / "merged/model.safetensors").items():
        assert np.allclose(to_array(written[name]), to_array(tensor), rtol=0, atol=1e-6), name


def test_eval_and_sample_take_the_flag(cluster):
    model = make_model(cluster, "qwen3")
    rounded = rounded_copy(model, "q4")
    assert evaluate(cluster, model, "--base-dtype", "q4") == evaluate(cluster, rounded)
    assert evaluate(cluster, model, "--base-dtype", "q4_0") == evaluate(cluster, rounded)
    sample = ["hptrain", "sample", "--prompt", "The", "--max-tokens", 8, "--model"]
    expected = cluster.start(*sample, rounded).expect(0).out
    assert cluster.start(*sample, model, "--base-dtype", "q4").expect(0).out == expected


def test_an_adapter_runs_unmerged_on_a_quantized_base_and_the_run_says_whose_losses_it_has(cluster):
    model = make_model(cluster, "qwen3")
    run = cluster.start(*training(cluster, model, "--base-dtype", "q4", "--out", "out"))
    run.expect(0, "the losses are those of the adapter on the q4 base. The exported model")
    assert "the base rounded to q4" in (cluster.folder / "out/README.md").read_text()
    expected = evaluate(cluster, "out/adapter", "--base-model", rounded_copy(model, "q4"))
    found = evaluate(cluster, "out/adapter", "--base-dtype", "q4")
    assert found["loss"] == pytest.approx(expected["loss"], abs=1e-4)


def test_a_stopped_run_is_measured_on_its_quantized_base(cluster):
    model = make_model(cluster, "qwen3")
    run = cluster.start(*training(cluster, model, *ENDLESS, "--base-dtype", "q4", "--out", "out"))
    cluster.await_step()
    run.signal(signal.SIGTERM)
    run.expect(3)
    measured = evaluate(cluster, "out")
    assert measured == evaluate(cluster, "out", "--base-dtype", "q4")
    assert measured != evaluate(cluster, "out", "--base-dtype", "f32")


def shared_copies(cluster):
    """For each worker, the permissions and the inode of its base weights."""
    workers = cluster.query("workers", "job")
    maps = [Path(f"/proc/{worker['pid']}/maps").read_text() for worker in workers]
    return [re.search(r" (\S{4}) \S+ \S+ (\d+) +/memfd:hp-region", each).groups() for each in maps]


def start_endless_job(cluster, model, workers, launching, *flags):
    cluster.start_daemon()
    launching = ["--job", "job", "--daemon", cluster.address, *launching]
    command = training(cluster, model, *ENDLESS, "--base-dtype", "q4", *flags)
    run = cluster.launch(workers, *command, flags=launching)
    cluster.await_step()
    return run


def expect_undisturbed(cluster, run, model):
    run.signal(signal.SIGTERM)
    run.expect(3)
    losses = {
        line["step"]: line["loss"] for line in read_metrics(cluster.metrics) if "loss" in line
    }
    cluster.metrics.unlink()
    train(cluster, model, "--base-dtype", "q4", "--steps", len(losses))
    alone = [line["loss"] for line in read_metrics(cluster.metrics) if "loss" in line]
    assert [losses[step] for step in sorted(losses)] == alone


def test_the_workers_of_a_host_share_one_copy_that_outlives_its_makers(cluster):
    model = make_model(cluster, "qwen3")
    run = start_endless_job(cluster, model, 2, ["--max-restarts", 2])
    [(permissions, inode)] = set(shared_copies(cluster))
    assert permissions == "r--s"
    for rank in range(2):
        cluster.signal_worker("job", rank, signal.SIGKILL)
        wait_until(lambda: run.err.count("on 2 of 2 workers") > rank)  # noqa: B023
        cluster.await_more_steps()
        assert shared_copies(cluster) == 2 * [(permissions, inode)]
    expect_undisturbed(cluster, run, model)


def test_workers_read_the_shards_of_one_that_has_died(cluster):
    model = make_model(cluster, "qwen3")
    shrinking = ["--min-workers", 1, "--max-restarts", 0]
    saving = ["--out", "out", "--checkpoint-every", 4]
    run = start_endless_job(cluster, model, 2, shrinking, "--zero", 3, *saving)
    cluster.signal_worker("job", 0, signal.SIGKILL)
    wait_until(lambda: "on 1 of 2 workers" in run.err)
    cluster.await_more_steps()
    expect_undisturbed(cluster, run, model)


def test_a_run_that_does_not_fit_names_the_flag_and_one_copy_counts_for_a_host(cluster):
    """The embedding takes 64 MiB as float32, 17 in q8 and 9 in q4."""
    cluster.environment["HP_THREADS"] = "1"
    cluster.model(n_embd=64, vocab_size=1 << 18)
    flags = ["--from-scratch", "--bytes", "--lora", 1, "--seq-len", 1, "--micro-batch", 1]
    [small] = cluster.dry_run(*flags, "--base-dtype", "q8")
    limit = ["--memory-limit", int(small["total"]) + (4 << 20)]
    cluster.start(*cluster.hptrain(*flags, *limit)).expect(1, "would fit with --base-dtype q8")
    each, _ = cluster.dry_run(*flags, "--base-dtype", "bf16", "--mesh", "dp=2")
    both = cluster.hptrain(*flags, "--base-dtype", "bf16", "--memory-limit", "1M")
    needed = re.search(r"here need ([\d.]+) MiB", cluster.launch(2, *both).expect(1).err)
    assert float(needed[1]) == pytest.approx(2 * each["total"] / 2**20 - 32, abs=1)


def test_a_float32_base_is_never_copied_whole(cluster):
    """The embedding takes 64 MiB as float32, and 32 as bfloat16."""
    cluster.model(n_embd=64, vocab_size=1 << 18)
    flags = ["--bytes", "--lora", 1, "--seq-len", 1, "--micro-batch", 1, "--global-batch", 1]
    flags += ["--steps", 1, "--val-samples", 0]
    cluster.start(*cluster.hptrain(*flags, "--from-scratch", "--out", "drawn")).expect(0)
    stored = cluster.folder / "stored"
    stored.mkdir()
    for name in ["config.json", "model.safetensors"]:
        (cluster.folder / "drawn" / name).rename(stored / name)
    peaks = []
    for kind in ["f32", "bf16"]:
        cluster.start(*cluster.hptrain(*flags, "--model", stored, "--base-dtype", kind)).expect(0)
        peaks.append(read_metrics(cluster.metrics)[-1]["peak_rss_mib"])
    assert peaks[0] - peaks[1] < 32 + 16


def test_random_weights_are_drawn_as_without_the_flag(cluster):
    still = ["--from-scratch", "--lr", 0, "--weight-decay", 0]
    train(cluster, cluster.model(), *still, "--out", "plain")
    train(cluster, cluster.model(), *still, "--out", "small", "--base-dtype", "q4")
    plain, small = (cluster.folder / name / "model.safetensors" for name in ["plain", "small"])
    assert read_tensors(small) == read_tensors(plain)


def test_what_cannot_be_quantized_is_refused_by_name(cluster):
    model = make_model(cluster, "qwen3")
    cluster.start(*training(cluster, model, "--base-dtype", "q5")).expect(2, "f32, bf16, q8 or q4")
    cluster.start(*cluster.hptrain("--base-dtype", "q4")).expect(2, "needs --lora")

    def spoil(tensors):
        tensors[TABLE].data = np.float32("nan").tobytes() + tensors[TABLE].data[4:]

    change_weights(model, spoil)
    cluster.start(*training(cluster, model, "--base-dtype", "q8")).expect(
        1, f"{TABLE} cannot be quantized"
    )
