"""Saving, stopping and resuming."""

import itertools
import json
import shutil
import signal

import pytest
from folders import FOLDERS, MIXED, copy_of
from harness import (
    BUILD,
    ENDLESS,
    SANITIZED,
    SLOWED,
    TEXT,
    count_places,
    read_metrics,
    run_on_mesh,
    wait_until,
)
from tensor_files import read_tensors

RISING = ["--schedule", "constant", "--warmup", 50, "--lr", 0.05]
PRELOADS = pytest.mark.skipif(SANITIZED, reason="a sanitizer has to be loaded first")


def training(cluster, steps, *flags, out="out"):
    return cluster.hptrain(*RISING, "--steps", steps, "--out", cluster.folder / out, *flags)


def train(cluster, workers, steps, *flags, out="out"):
    cluster.metrics.unlink(missing_ok=True)
    return cluster.launch(workers, *training(cluster, steps, *flags, out=out)).expect(0)


def last_hash(cluster):
    return read_metrics(cluster.metrics)[-1]["weights_hash"]


def unbroken_hash(cluster, steps, *flags):
    train(cluster, 1, steps, *flags, out="unbroken")
    return last_hash(cluster)


def saved(cluster, out="out"):
    return sorted(
        path.parent for path in (cluster.folder / out).glob("checkpoints/*/manifest.json")
    )


def merged(cluster, folder):
    path = cluster.folder / "merged.safetensors"
    path.unlink(missing_ok=True)
    cluster.start("hpctl", "checkpoint", "merge", folder, "--optimizer", "--out", path).expect(0)
    return read_tensors(path)


def test_the_api_on_a_mesh(cluster):
    run_on_mesh(cluster, "checkpoints", "x=2,y=2", FOLDER=cluster.folder)


@pytest.mark.parametrize("workers", [2, 1])
def test_steps_after_a_resume_see_the_samples_rates_and_bits_of_an_unbroken_run(cluster, workers):
    data = cluster.folder / "twelve.txt"
    data.write_bytes(TEXT.read_bytes()[: 12 * 32 + 1])
    flags = ["--data", data, "--global-batch", 4]

    def outcome():
        keys = ("step", "loss", "grad_norm", "lr", "weights_hash")
        return [[line.get(key) for key in keys] for line in read_metrics(cluster.metrics)]

    train(cluster, 2, 9, *flags, out="unbroken")
    unbroken = outcome()
    train(cluster, 2, 4, *flags)
    assert "resuming after step 4" in train(cluster, workers, 9, *flags).err
    assert outcome() == unbroken[4:]


@pytest.mark.parametrize(
    "mesh", ["pp=2,tp=2"] if SLOWED else ["shard=3", "dp=1", "dp=2,shard=2", "pp=2,tp=2"]
)
def test_weights_and_adam_state_saved_on_four_ranks_load_exactly_on_others(cluster, mesh):
    train(cluster, 4, 2, "--mesh", "shard=2,tp=2")
    (first,) = saved(cluster)
    state = merged(cluster, first)
    # With nothing left to do, the run only exports what it has loaded.
    (cluster.folder / "out/model.safetensors").unlink()
    train(cluster, count_places(mesh), 2, "--mesh", mesh)
    weights = read_tensors(cluster.folder / "out/model.safetensors")
    assert weights == {name: tensor for name, tensor in state.items() if "/" not in name}
    assert len(state) == 3 * len(weights)
    if "tp" not in mesh:
        shutil.copytree(cluster.folder / "out", cluster.folder / "twin")
        train(cluster, count_places(mesh), 3, "--mesh", mesh)
        train(cluster, 2, 3, "--zero", 1, out="twin")
        assert merged(cluster, cluster.folder / "out") == merged(cluster, cluster.folder / "twin")


@pytest.mark.parametrize(
    ("stop", "flags"), [(signal.SIGTERM, []), (signal.SIGINT, ["--lora", 2]), (signal.SIGHUP, [])]
)
def test_a_signal_saves_and_a_resume_on_other_workers_ends_with_the_same_hash(cluster, stop, flags):
    flags = ["--model", FOLDERS / "gpt2", "--data", MIXED, "--checkpoint-every", 0, *flags]
    run = cluster.launch(2, *training(cluster, 1, *flags, *ENDLESS, "--zero", 2))
    cluster.await_step()
    run.signal(stop)
    run.expect(3, "the same command resumes")
    done = read_metrics(cluster.metrics)[-1]["step"]
    # A stop that takes long saves as a precaution too, so the serial number depends on timing.
    assert [path.name.rpartition("-")[0] for path in saved(cluster)] == [f"step-{done:08}"]
    assert not (cluster.folder / "out/model.safetensors").exists()
    train(cluster, 3, done + 3, *flags, "--zero", 3)
    assert last_hash(cluster) == unbroken_hash(cluster, done + 3, *flags)


def test_a_signal_to_one_worker_stops_all_and_the_folder_is_locked_until_then(cluster):
    cluster.start_daemon()
    workers = [cluster.start_worker(rank, 2, *training(cluster, 1, *ENDLESS)) for rank in range(2)]
    cluster.await_step()
    cluster.start(*training(cluster, 1)).expect(1, "is in use by another run")
    workers[1].signal(signal.SIGTERM)
    workers[1].expect(3)
    workers[0].expect(3, "stopped after step")


def test_the_last_few_are_kept_and_what_else_lies_there_is_left_alone(cluster):
    other = cluster.folder / "out/checkpoints/step-00000001-1.best"
    other.mkdir(parents=True)
    train(cluster, 2, 9, "--checkpoint-every", 2, "--keep", 3)
    names = ["step-00000001-1.best", "step-00000006-3", "step-00000008-4", "step-00000009-5"]
    assert sorted(path.name for path in other.parent.glob("step*")) == names


def test_a_setting_that_would_change_the_run_is_refused_by_name(cluster):
    train(cluster, 1, 2)
    before = merged(cluster, cluster.folder / "out")
    changes = {
        "--lr has changed from 0.05 to 0.01": ["--lr", 0.01],
        "--data has changed": ["--data", MIXED],
        "resid_pdrop in config.json has changed from 0.1 to 0;": [
            "--model",
            cluster.model("other", resid_pdrop=0),
        ],
        "the checkpoint was made without --no-shuffle": ["--no-shuffle"],
        "--lora has changed": ["--lora", 2, "--from-scratch"],
        "is past --steps 1": ["--steps", 1],
    }
    simple = "--seed=1 --seq-len=8 --micro-batch=1 --global-batch=4 --val-samples=1 --warmup=3"
    simple += " --schedule=cosine --betas=0,0 --weight-decay=0 --clip=2 --precision=bf16"
    changes |= {f"{flag.partition('=')[0]} has changed": flag.split("=") for flag in simple.split()}
    for message, flags in changes.items():
        cluster.start(*training(cluster, 3, *flags)).expect(1, message)
    assert merged(cluster, cluster.folder / "out") == before


def test_other_starting_weights_are_refused_and_lora_saves_only_what_trains(cluster):
    model = copy_of(cluster, "gpt2")
    flags = ["--model", model, "--data", MIXED, "--lora", 2]
    train(cluster, 1, 1, *flags)
    assert {"lora_" in name for name in merged(cluster, cluster.folder / "out")} == {True}
    shutil.copy(cluster.folder / "out/model.safetensors", model)
    cluster.start(*training(cluster, 2, *flags)).expect(1, "--model's weights has changed")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("shard-00001.safetensors", lambda data: data[:-1], "bytes, where"),
        ("shard-00000.safetensors", lambda data: data[:-9] + b"!" + data[-8:], "its checksum"),
        ("manifest.json", lambda data: data.replace(b'"step": 4', b'"step": 5'), "its checksum"),
    ],
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_used(cluster, name, damage, message):
    train(cluster, 2, 4, "--checkpoint-every", 2)
    unbroken = last_hash(cluster)
    older, newer = saved(cluster)
    (newer / name).write_bytes(damage((newer / name).read_bytes()))
    cluster.start("hpctl", "checkpoint", "verify", older).expect(0)
    cluster.start("hpctl", "checkpoint", "verify", newer.parent).expect(
        1, str(newer / name), message
    )
    shutil.copytree(cluster.folder / "out", cluster.folder / "hopeless")
    said = train(cluster, 3, 4).err
    assert str(newer / name) in said
    assert "resuming after step 2" in said
    assert last_hash(cluster) == unbroken
    assert [path.name for path in saved(cluster)] == ["step-00000002-1", "step-00000004-3"]
    (saved(cluster, "hopeless")[0] / "shard-00000.safetensors").unlink()
    cluster.start(*training(cluster, 4, out="hopeless")).expect(1, "no checkpoint in", "is sound")


def with_fault(cluster, kind, number, *command, start="step-00000002"):
    return [
        "env",
        f"LD_PRELOAD={BUILD}/tests/cluster/libdisk_faults.so",
        f"FAULT_FROM={start}",
        f"FAULT={kind}",
        f"FAULT_AT={number}",
        f"FAULT_MARK={cluster.folder / 'mark'}",
        *command,
    ]


@PRELOADS
@pytest.mark.parametrize("kind", ["kill", "full"])
def test_a_fault_at_each_write_and_rename_leaves_all_of_the_first_save_or_the_second(cluster, kind):
    cluster.model(n_layer=1)
    flags = ["--keep", 1, "--checkpoint-every", 1, "--lora", 1, "--global-batch", 4]
    flags += ["--from-scratch"]
    unbroken = unbroken_hash(cluster, 3, *flags)
    cluster.start_daemon()
    resumed_from = set()
    for number in itertools.count(1):
        command = training(cluster, 2, *flags, out=f"out{number}")
        spoiled = cluster.start_worker(
            0, 2, *with_fault(cluster, kind, number, *command), job=number
        )
        peer = cluster.start_worker(1, 2, *command, job=number)
        if spoiled.wait() == -signal.SIGKILL:
            peer.signal(signal.SIGKILL)  # or it would wait for another worker
        statuses = spoiled.wait(), peer.wait()
        if not (cluster.folder / "mark").exists():
            break
        (cluster.folder / "mark").unlink()
        if kind == "full" and statuses != (0, 0):
            peer.expect(1, "No space left on device")
        run = cluster.start(*training(cluster, 3, *flags, out=f"out{number}")).expect(0)
        assert "damaged" not in run.err
        assert last_hash(cluster) == unbroken
        assert len(list(cluster.folder.glob(f"out{number}/checkpoints/step*"))) == 1
        resumed_from.add(run.err.split("resuming after step ")[1][0])
    # A save that fails is made up for by the workers, as the disk is full for only one call.
    assert resumed_from == ({"1", "2"} if kind == "kill" else {"2"})


@PRELOADS
def test_a_save_whose_writer_is_held_while_training_goes_on_has_the_step_that_was_asked_for(
    cluster,
):
    train(cluster, 2, 2, out="reference")
    cluster.metrics.unlink()
    command = training(cluster, 4, "--checkpoint-every", 2)
    run = cluster.launch(2, *with_fault(cluster, "hold", 1, *command))
    wait_until(
        lambda: len(read_metrics(cluster.metrics)) == 4 and (cluster.folder / "mark").exists()
    )
    assert not saved(cluster)
    wait_until(
        lambda: (cluster.folder / "mark").unlink(missing_ok=True) or run.popen.poll() is not None
    )
    run.expect(0)
    assert merged(cluster, saved(cluster)[0]) == merged(cluster, cluster.folder / "reference")


def train_on_hosts(cluster, hosts, steps, *flags):
    """Each host has a folder of its own for --out. Gives what rank 0 said."""
    job = f"job{len(cluster.processes)}"
    workers = [
        cluster.start_worker(
            rank, len(hosts), *training(cluster, steps, *flags, out=host), job=job, HP_HOST=host
        )
        for rank, host in enumerate(hosts)
    ]
    return [worker.expect(0) for worker in workers][0].err


@pytest.mark.parametrize("route", ["auto"] if SLOWED else ["auto", "broker"])
def test_without_a_shared_folder_two_hosts_get_it_all_and_the_newest_copy_resumes(cluster, route):
    if not SANITIZED:
        cluster.model(n_embd=256, n_layer=1)  # so that a shard takes several rounds
    cluster.start_daemon("--route", route)
    said = train_on_hosts(cluster, "aabc", 2, "--zero", 3, "--checkpoint-every", 1)
    assert "so host a and host b each get whole checkpoints" in said
    assert "step-00000002-2 on host a and host b" in said
    assert "on host a\n" in said  # the model
    assert merged(cluster, cluster.folder / "a") == merged(cluster, cluster.folder / "b")
    assert not saved(cluster, "c")
    assert "step-00000002-2 on host b\n" in train_on_hosts(cluster, "cb", 3, "--zero", 1)
    (saved(cluster, "c")[-1] / "shard-00000.safetensors").write_text("damaged")
    said = train_on_hosts(cluster, "acb", 4, "--zero", 3)
    assert "damaged checkpoint on host c" in said
    assert "step-00000003-4 on host b\n" in said
    assert last_hash(cluster) == unbroken_hash(cluster, 4)


def test_hosts_that_ran_apart_resume_from_the_most_steps_and_other_runs_are_refused(cluster):
    cluster.start_daemon()
    train_on_hosts(cluster, "ab", 1)
    train(cluster, 1, 5, out="a")
    train(cluster, 1, 4, "--checkpoint-every", 1, out="b")
    said = train_on_hosts(cluster, "ba", 6)
    assert "host b has only step 4" in said
    assert "resuming after step 5" in said
    train(cluster, 1, 1, out="c")
    workers = [
        cluster.start_worker(rank, 2, *training(cluster, 9, out=host), HP_HOST=host)
        for rank, host in enumerate("ac")
    ]
    for worker in workers:
        worker.expect(1, "on host a and those on host c are of different runs")


def test_a_checkpoint_without_its_manifest_is_named(cluster):
    train(cluster, 1, 2, "--checkpoint-every", 1)
    (saved(cluster)[-1] / "manifest.json").unlink()
    assert "step-00000002-2, which has no manifest.json" in train(cluster, 1, 3).err


def test_outputs_inside_the_data_are_refused(cluster):
    data = cluster.folder / "data"
    data.mkdir()
    for flag in ("--out", "--metrics"):
        cluster.start(*cluster.hptrain("--data", data, flag, data / "a/b")).expect(2, "in --data")


def test_without_memory_for_a_snapshot_it_saves_in_the_foreground(cluster):
    cluster.model(n_embd=256)
    flags = ["--micro-batch", 2, "--global-batch", 2]
    total = cluster.dry_run(*flags)[0]["total"]
    run = train(cluster, 1, 2, *flags, "--checkpoint-every", 1, "--memory-limit", int(1.1 * total))
    assert "no memory for a snapshot" in run.err
    assert len(saved(cluster)) == 2


def test_hpctl_inspects_and_merges_without_a_daemon(cluster):
    train(cluster, 2, 3, "--mesh", "tp=2")
    out = cluster.folder / "out"
    shown = cluster.start("hpctl", "checkpoint", "inspect", out).expect(0).out
    rows = [line.split() for line in shown.splitlines()]
    assert ["--lr", "0.05"] in rows
    assert ["transformer.wte.weight/exp_avg", "optimizer", "float32", "[256,", "24]"] in rows
    manifest = json.loads(
        cluster.start("hpctl", "checkpoint", "inspect", out, "--json").expect(0).out
    )
    assert (manifest["version"], manifest["step"], len(manifest["shards"])) == (2, 3, 2)
    settings = manifest["settings"]
    assert settings["flags"]["no_shuffle"] is False
    assert (settings["flags"]["lr"], settings["flags"]["betas"]) == (0.05, [0.9, 0.95])
    assert (settings["model"]["n_embd"], settings["training"]["micro_batches"]) == (24, 4)
    merging = ["hpctl", "checkpoint", "merge", out, "--out", cluster.folder / "one"]
    cluster.start(*merging).expect(0)
    assert read_tensors(cluster.folder / "one") == read_tensors(out / "model.safetensors")
    cluster.start(*merging).expect(1, "exists already")
    cluster.start("hpctl", "checkpoint", "verify", cluster.model()).expect(
        1, "no finished checkpoint"
    )
    cluster.start("hpctl", "checkpoint", "mend", out).expect(2, "inspect, verify or merge")


@pytest.mark.parametrize("closed", [".", "shard-00000.safetensors"])
def test_a_checkpoint_that_may_not_be_read_is_not_taken_for_damaged(cluster, users, closed):
    user = users[0]
    command = user.hptrain("--steps", 4, "--checkpoint-every", 2, "--out", user.home / "out")
    user.start(*command, HP_DAEMON="").expect(0)
    before = sorted((user.home / "out/checkpoints").glob("step-*"))
    (before[-1] / closed).chmod(0)
    user.start(*command, HP_DAEMON="").expect(1, "Permission denied")
    assert sorted((user.home / "out/checkpoints").glob("step-*")) == before
