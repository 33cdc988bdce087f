"""`hptrain verify` comes to a run's bits again, and tells what has changed if it does not."""

import ctypes
import fcntl
import json
import os
import shutil
import signal
import struct
from functools import reduce
from operator import getitem, setitem

import pytest
from harness import ENDLESS, ROOT, TEXT, read_metrics, wait_until
from mock_hub import MockHub, read_files
from old_runs import OLD_RUNS, command, copy_checkpoint

PRETRAINED = ROOT / "tests/parity/goldens/folders/smollm"
SMALL = ["--seq-len", 8, "--micro-batch", 1, "--global-batch", 2]
HEAD = "transformer.ln_f.weight"


def train(cluster, *flags, workers=0, **options):
    """Gives the run's folder."""
    out = cluster.folder / "out"
    argv = cluster.hptrain(*SMALL, "--steps", 7, "--checkpoint-every", 4, "--out", out, *flags)
    (cluster.launch(workers, *argv) if workers else cluster.start(*argv, **options)).expect(0)
    return out


def verify(cluster, out, *flags, workers=0, **variables):
    argv = ["hptrain", "verify", out, *flags]
    return (
        cluster.launch(workers, *argv, **variables)
        if workers
        else cluster.start(*argv, **variables)
    )


def expect_verified(run, steps):
    assert f"verified {steps}: the same bits" in run.expect(0).out
    return run.out


def describe_folder(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in [folder, *folder.rglob("*")]
    }


def xxh3(contents):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    function.restype = ctypes.c_uint64
    return f"{function(contents, ctypes.c_size_t(len(contents))):016x}"


def checkpoint(out, step):
    [found] = out.glob(f"checkpoints/step-{step:08}-*")
    return found


def rewrite_manifest(folder, change=lambda manifest: None):
    """Makes all of a checkpoint's checksums right again."""
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["checksum"]
    change(manifest)
    for entry, shard in zip(manifest["shards"], sorted(folder.glob("shard-*")), strict=True):
        entry["xxh3"] = xxh3(shard.read_bytes())
    rest = json.dumps(manifest)[1:]
    (folder / "manifest.json").write_text(f'{{"checksum": "{xxh3(rest.encode())}",\n{rest}')


def flip_bit(folder, name, bit):
    """Changes the first element of a tensor, in the last shard that has a tile of it."""
    for shard in sorted(folder.glob("shard-*"), reverse=True):
        contents = bytearray(shard.read_bytes())
        start = 8 + struct.unpack("<Q", contents[:8])[0]
        if entry := json.loads(contents[8:start]).get(name):
            contents[start + entry["data_offsets"][0] + bit // 8] ^= 1 << bit % 8
            shard.write_bytes(contents)
            return
    pytest.fail(f"no shard has {name}")


def test_a_run_with_default_settings_verifies_on_other_kernels_and_is_left_alone(cluster):
    model = cluster.model(n_layer=1, n_embd=8, n_positions=4)
    flags = ["--model", model, "--data", TEXT, "--steps", 102, "--global-batch", 2]
    cluster.start("hptrain", *flags, "--metrics", cluster.metrics).expect(0)
    [out] = cluster.folder.glob("runs/*")
    before = describe_folder(out), cluster.metrics.read_text()
    said = expect_verified(verify(cluster, out, HP_KERNELS="plain"), "steps 101 to 102")
    assert read_metrics(cluster.metrics)[-1]["weights_hash"] in said
    assert (describe_folder(out), cluster.metrics.read_text()) == before


def test_any_two_checkpoints_verify_on_any_workers(cluster):
    out = train(cluster, "--zero", 3, "--checkpoint-every", 2, "--keep", 3, workers=2)
    expect_verified(verify(cluster, out), "step 7")
    expect_verified(verify(cluster, out, "--to", 4), "steps 1 to 4")
    expect_verified(verify(cluster, out, "--from", 4, "--zero", 1, workers=3), "steps 5 to 7")
    verify(cluster, out, "--from", 2).expect(2, "checkpoints only of the steps 7, 6, 4")
    verify(cluster, out, "--from", 6, "--to", 6).expect(2, "leaves no step")
    verify(cluster, cluster.folder).expect(2, "there is no checkpoint")
    cluster.start("hptrain", "verify").expect(2, "give the folder")
    (out / "hptrain.conf").unlink()
    verify(cluster, out).expect(2, "has no hptrain.conf")


def test_a_run_that_was_made_longer_has_each_steps_own_schedule_and_best_weights(cluster):
    flags = ["--keep", 1, "--keep-best", "--eval-every", 3, "--val-samples", 2, "--lr", 0.1]
    train(cluster, *flags, "--steps", 5)
    out = train(cluster, *flags, "--steps", 21)
    expect_verified(verify(cluster, out), "steps 1 to 21")


def test_fingerprints_outlast_the_leader_a_rollback_and_a_stop(cluster):
    out = cluster.folder / "out"
    cluster.model(n_layer=1, n_embd=8)
    cluster.start_daemon()
    flags = [*SMALL, *ENDLESS, "--warmup", 2, "--zero", 1, "--checkpoint-every", 10, "--out", out]
    argv = cluster.hptrain(*flags)
    leader, other = [cluster.start_worker(rank, 2, *argv, HP_MIN_WORKERS=1) for rank in range(2)]
    cluster.await_more_steps(12)
    leader.signal(signal.SIGKILL)
    while cluster.await_more_steps(1)["workers"] != 1:
        continue
    other.signal(signal.SIGTERM)
    other.expect(3)
    last = json.loads(max(out.glob("checkpoints/step-*/manifest.json")).read_text())
    assert len(last["step_log"]["fingerprints"]) == 8 * last["step"]
    expect_verified(verify(cluster, out, "--from", 0), f"steps 1 to {last['step']}")


def test_changed_data_fails_at_the_first_step_that_reads_it_and_also_if_none_does(cluster):
    data = cluster.folder / "data.txt"
    text = b"abcdefgh" * 40
    data.write_bytes(text)
    out = train(cluster, "--data", data, "--no-shuffle", "--val-samples", 0)
    # A step reads two samples of 8 bytes.
    data.write_bytes(text[: 5 * 16 + 3] + b"X" + text[5 * 16 + 4 :])
    verify(cluster, out).expect(1, "step 6 is the first that differs", "hash of --data has changed")
    data.write_bytes(b"X" + text[1:])
    verify(cluster, out).expect(1, "hash of --data has changed", "does not show in steps 5 to 7")


@pytest.mark.parametrize(
    ("step", "name", "bit", "messages"),
    [
        (4, HEAD, 22, ["step 5 is the first that differs", "-00000004-1 has changed"]),
        (4, f"{HEAD}/exp_avg", 26, ["step 6 is the first that differs", "-00000004-1 has changed"]),
        (4, f"{HEAD}/exp_avg_sq", 0, ["-00000004-1 has changed"]),
        (7, HEAD, 0, ["step 7 is the first that differs", f"other bits in {HEAD} than"]),
        (7, f"{HEAD}/exp_avg_sq", 0, [f"other bits in {HEAD}/exp_avg_sq than"]),
    ],
)
def test_a_changed_checkpoint_fails_whatever_its_checksums_say(cluster, step, name, bit, messages):
    out = train(cluster)
    flip_bit(checkpoint(out, step), name, bit)
    verify(cluster, out).expect(1, f"{checkpoint(out, step)}/shard-00000.safetensors", "checksum")
    rewrite_manifest(checkpoint(out, step))
    verify(cluster, out).expect(1, *messages)


def test_a_change_in_another_workers_shard_or_in_the_manifest_fails(cluster):
    out = train(cluster, "--zero", 3, workers=2)
    last = checkpoint(out, 7)
    flip_bit(last, HEAD, 0)
    rewrite_manifest(last)
    verify(cluster, out, "--zero", 3, workers=2).expect(1, f"other bits in {HEAD} than")
    flip_bit(last, HEAD, 0)
    rewrite_manifest(last, lambda manifest: manifest["groups"][HEAD].update(steps=1))
    verify(cluster, out).expect(1, f"the steps, rate or decay of {HEAD}")

    def forget_step_6(manifest):
        log = manifest["step_log"]
        log["fingerprints"] = log["fingerprints"][:40] + "0" * 8 + log["fingerprints"][48:]

    rewrite_manifest(last, forget_step_6)
    verify(cluster, out).expect(1, "step 6 is the first that differs", "recorded 00000000")


def test_a_checkpoint_inside_the_span_counts_too(cluster):
    out = train(cluster, "--checkpoint-every", 2, "--keep", 4)
    inner = checkpoint(out, 4)
    flip_bit(inner, HEAD, 0)
    verify(cluster, out, "--from", 0).expect(1, f"{inner}/shard-00000.safetensors", "checksum")
    rewrite_manifest(inner)
    verify(cluster, out, "--from", 2).expect(1, "step 4 is the first", f"other bits in {HEAD} than")
    expect_verified(verify(cluster, out), "step 7")
    (inner / "manifest.json").unlink()
    verify(cluster, out, "--from", 0).expect(2, f"{inner} has no manifest.json")


def test_a_newest_checkpoint_without_a_manifest_is_not_passed_over(cluster):
    out = train(cluster)
    (checkpoint(out, 7) / "manifest.json").unlink()
    verify(cluster, out).expect(2, f"{checkpoint(out, 7)} has no manifest.json", "give --to")
    expect_verified(verify(cluster, out, "--to", 4), "steps 1 to 4")


def test_a_checkpoint_that_is_removed_before_it_is_opened_leaves_no_verdict(cluster):
    out = train(cluster)
    pipe = cluster.folder / "pipe"
    os.mkfifo(pipe)
    run = cluster.start("sh", "-c", 'exec hptrain verify "$0" --data - <"$1"', out, pipe)
    with pipe.open("wb") as data:
        # The write ends only once the verifier reads, by when it has chosen its checkpoints.
        data.write(b"x" * (fcntl.fcntl(data, fcntl.F_GETPIPE_SZ) + 1))
        data.flush()
        shutil.rmtree(checkpoint(out, 4))
    run.expect(2, "step-00000004-1 has been removed meanwhile")


def test_checkpoints_that_are_removed_during_the_steps_are_still_compared(cluster):
    cluster.model(n_layer=1, n_embd=8)
    out = train(cluster, "--steps", 150, "--checkpoint-every", 100)
    run = verify(cluster, out, "--from", 0)
    wait_until(lambda: "taking steps" in run.err)
    run.signal(signal.SIGSTOP)
    shutil.rmtree(out / "checkpoints")
    run.signal(signal.SIGCONT)
    expect_verified(run, "steps 1 to 150")


@pytest.mark.parametrize("flags", [["--keep-best"], ["--patience", 9]])
def test_a_changed_history_fails(cluster, flags):
    out = train(cluster, *flags, "--eval-every", 2, "--val-samples", 4)
    expect_verified(verify(cluster, out, "--from", 0, workers=2), "steps 1 to 7")

    def expect_found(step, path, value, message):
        file = checkpoint(out, step) / "manifest.json"
        original = file.read_bytes()
        *parents, key = path
        rewrite_manifest(file.parent, lambda m: setitem(reduce(getitem, parents, m), key, value))
        verify(cluster, out).expect(1, message)
        file.write_bytes(original)

    expect_found(7, ["history", "best", 1], 0.01, "other bits in the best validation")
    if "--patience" in flags:
        expect_found(7, ["history", "without_improvement"], 8, "validations without improvement")
        return
    expect_found(7, ["history", "steps", 0, 2], 0.01, "other bits in the steps' losses")
    expect_found(7, ["step_log", "fingerprints"], "", "it has 0 fingerprints, where 7 were")
    expect_found(4, ["history", "last", 1], 0.01, "-00000004-1 has changed")


def test_a_nan_of_another_cpu_is_the_same_nan(cluster):
    def set_unused_weight(step, bits):
        shard = checkpoint(out, step) / "shard-00000.safetensors"
        contents = bytearray(shard.read_bytes())
        start = 8 + struct.unpack("<Q", contents[:8])[0]
        end = json.loads(contents[8:start])["transformer.wpe.weight"]["data_offsets"][1]
        struct.pack_into("<I", contents, start + end - 4, bits)
        shard.write_bytes(contents)
        rewrite_manifest(shard.parent)

    out = train(cluster, "--steps", 4)
    set_unused_weight(4, 0x7FC00000)
    train(cluster)
    set_unused_weight(7, 0xFFC00001)
    expect_verified(verify(cluster, out), "steps 5 to 7")
    set_unused_weight(7, 0x7F800000)
    verify(cluster, out).expect(1, "other bits in transformer.wpe.weight")


def test_a_copied_project_is_verified_against_its_own_inputs(cluster):
    original, copy = cluster.folder / "original", cluster.folder / "copy"
    original.mkdir()
    shutil.copy(TEXT, original / "data")
    train(cluster, "--data", original / "data", "--out", original / "run")
    shutil.copytree(original, copy)
    (copy / "data").write_bytes(b"#" + TEXT.read_bytes()[1:])
    verify(cluster, copy / "run").expect(1, "hash of --data has changed")
    (copy / "data").unlink()
    expect_verified(verify(cluster, copy / "run"), "steps 5 to 7")


def test_a_changed_template_or_base_is_named_and_not_what_follows_from_it(cluster):
    base = shutil.copytree(PRETRAINED, cluster.folder / "base")
    first = cluster.folder / "first"
    train(cluster, "--model", base, "--lora", 2, "--steps", 1, "--out", first)
    data, template = cluster.folder / "data.jsonl", cluster.folder / "template.jinja"
    turns = [{"role": role, "content": "a"} for role in ["user", "assistant"]]
    data.write_text(4 * (json.dumps({"messages": turns}) + "\n"))
    template.write_text("{% for m in messages %}{{ m.role[0] }}:{{ m.content }}.{% endfor %}")
    flags = ["--model", first / "adapter", "--base-model", base, "--chat-template", template]
    out = train(cluster, *flags, "--data", data, "--steps", 1, "--seq-len", 16)
    template.write_text(template.read_text().replace(":", "="))
    verify(cluster, out).expect(1, "--chat-template has changed")
    weights = base / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    verify(cluster, out).expect(1, f"or in its --base-model {base}")


def test_lora_on_piped_data_verifies_after_a_move_and_fails_on_another_base(cluster):
    before, after = cluster.folder / "before", cluster.folder / "after"
    shutil.copytree(PRETRAINED, before / "base")
    flags = ["--model", before / "base", "--lora", 2, "--lora-dropout", 0.1, "--data", "-"]
    with TEXT.open() as text:
        train(cluster, *flags, "--out", f"{before}/base/.././runs/first/", options={"stdin": text})
    before.rename(after)
    out = after / "runs/first"
    expect_verified(verify(cluster, out), "steps 5 to 7")

    base = (after / "base").rename(cluster.folder / "elsewhere")
    verify(cluster, out).expect(2, "give --model its new place")
    expect_verified(verify(cluster, out, "--model", base, "--data", TEXT), "steps 5 to 7")
    weights = base / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    verify(cluster, out, "--model", base).expect(1, "hash of --model's weights has changed")


def test_a_changed_config_or_flag_is_named(cluster):
    out = train(cluster)
    file = out / "hptrain.conf"
    flags = file.read_text()
    file.write_text(flags.replace("steps = 7", "steps = 9"))
    verify(cluster, out).expect(1, "length has changed from 7 to 9 steps by --steps")
    file.write_text(flags + "lr = 0.002\n")
    assert "resume" not in verify(cluster, out).expect(1, "--lr has changed", "give --from 0").err
    verify(cluster, out, "--from", 0).expect(1, "step 1 is the first", "--lr has changed")
    cluster.model(n_embd=12)
    verify(cluster, out).expect(1, "n_embd in config.json has changed from 24 to 12, and the steps")


def test_a_model_of_the_hub_is_that_of_the_runs_commit(cluster):
    hub = MockHub()
    files = read_files(PRETRAINED)
    hub.push("acme/tiny", files)
    online = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": 0, "no_proxy": "*"}
    try:
        out = train(cluster, "--model", "acme/tiny", "--steps", 2, **online)
        weights = files["model.safetensors"][:-4] + bytes(4)
        hub.push("acme/tiny", files | {"model.safetensors": weights})
        elsewhere = cluster.folder / "empty-cache"
        expect_verified(verify(cluster, out, HF_HOME=elsewhere, **online), "steps 1 to 2")
    finally:
        hub.close()


def test_tensor_parallel_steps_need_the_same_tp_and_get_no_verdict_without(cluster):
    out = train(cluster, "--mesh", "tp=2", "--keep", 3, workers=2)
    verify(cluster, out).expect(2, "the run had tp=2", "hpctl run -n 2 -- hptrain verify")
    chosen = verify(cluster, out, workers="auto", HWLOC_SYNTHETIC="pu:1")
    expect_verified(chosen.expect(0, "2 workers of 1 thread", "the run had tp=2"), "steps 5 to 7")
    train(cluster, "--steps", 8, "--keep", 3)
    verify(cluster, out, "--from", 4).expect(2, "tp=2 up to step 7 and then tp=1")
    expect_verified(verify(cluster, out), "step 8")


def test_steps_of_another_arithmetic_get_no_verdict_and_later_ones_verify(cluster):
    out = copy_checkpoint(cluster, "table")
    verify(cluster, out).expect(2, "cannot verify steps 1 to 4, taken by an earlier release")
    cluster.start(*command("table", out, cluster.metrics, ["--steps", 6])).expect(0)
    expect_verified(verify(cluster, out, "--data", OLD_RUNS / "table.csv"), "steps 5 to 6")
    verify(cluster, out, "--from", 0).expect(2, "cannot verify steps 1 to 4")
    rewrite_manifest(
        checkpoint(out, 6),
        lambda manifest: manifest["step_log"]["conditions"][0].update(arithmetic=99),
    )
    verify(cluster, out).expect(2, "taken with version 99 of the arithmetic")
