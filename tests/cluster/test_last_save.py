"""However a run ends, its last committed step is saved, and what it reports of that is true."""

import json
import os
import re
import signal
import subprocess

import pytest
from folders import FOLDERS, MIXED, evaluate
from harness import BUILD, ENDLESS, TEXT, read_metrics, wait_until
from test_checkpoints import (
    PRELOADS,
    last_hash,
    saved,
    train,
    training,
    unbroken_hash,
    with_fault,
)

FRAGILE = BUILD / "tests/cluster/fragile_worker"
ONLY_AT_THE_END = ["--checkpoint-every", 0]
LONG_STEPS = ["--global-batch", 2**19, "--micro-batch", 128, "--val-samples", 0]


def last_step(cluster):
    return max(line.get("step", 0) for line in read_metrics(cluster.metrics))


def check_resumes_without_loss(cluster, workers, *flags):
    done = last_step(cluster)
    said = train(cluster, workers, done + 3, *flags).err
    assert int(re.search(r"resuming after step (\d+)", said)[1]) >= done
    assert last_hash(cluster) == unbroken_hash(cluster, done + 3, *flags)


def start_workers(cluster, hosts, *flags, private=False, **variables):
    job = f"job{len(cluster.processes)}"
    return [
        cluster.start_worker(
            rank,
            len(hosts),
            *training(cluster, 1, *ONLY_AT_THE_END, *flags, out=host if private else "out"),
            job=job,
            HP_HOST=host,
            **variables,
        )
        for rank, host in enumerate(hosts)
    ]


def test_a_run_without_out_is_saved_under_runs_and_the_same_command_resumes(cluster):
    command = ["hptrain", "--model", cluster.model(), "--data", TEXT, "--steps", 3]
    first = cluster.start(*command).expect(0)
    [folder] = (cluster.folder / "runs").iterdir()
    assert f"the model is in runs/{folder.name}" in first.err
    assert (folder / "model.safetensors").exists()
    cluster.launch(2, *command).expect(0, "resuming after step 3")
    assert "resuming" not in cluster.start(*command, "--seed", 1).expect(0).err
    cluster.start(*command, "--seed", 2, "--no-save").expect(0)
    assert len(list((cluster.folder / "runs").iterdir())) == 2


@pytest.mark.parametrize("how", ["alone", "launcher", "one worker", "order"])
def test_a_stop_abandons_a_long_step_and_saves_the_one_before(cluster, how):
    """The first step would take a minute or more."""
    cluster.model(n_embd=64)
    cluster.start_daemon()
    command = training(cluster, 1, *ENDLESS, *LONG_STEPS, *ONLY_AT_THE_END)
    flags = ["--job", "job", "--daemon", cluster.address]
    run = cluster.start(*command) if how == "alone" else cluster.launch(2, *command, flags=flags)
    wait_until(lambda: "random weights" in run.err)
    if how == "order":
        cluster.start("hpctl", "stop", "job", HP_DAEMON=cluster.address).expect(0)
    elif how == "one worker":
        cluster.signal_worker("job", 1, signal.SIGTERM)
    else:
        run.signal(signal.SIGTERM)
    run.expect(3, "stopped after step 0 of")
    assert len(saved(cluster)) == 1
    if how != "alone":
        assert [job["state"] for job in cluster.query("jobs")] == ["stopped"]
        assert "stopped" in [event["kind"] for event in cluster.query("events", "job")]


def test_a_stop_abandons_a_long_validation(cluster):
    data = cluster.folder / "long.txt"
    data.write_bytes(TEXT.read_bytes() * (2**23 // TEXT.stat().st_size))
    flags = ["--data", data, "--val-samples", 200_000, "--eval-every", 2]
    run = cluster.launch(2, *training(cluster, 1, *ENDLESS, *flags))
    wait_until(lambda: len(read_metrics(cluster.metrics)) == 2)
    run.signal(signal.SIGTERM)
    assert "validation loss" not in run.expect(3, "stopped after step 2").err
    assert [path.name[:13] for path in saved(cluster)] == ["step-00000002"]


def test_a_program_whose_step_is_long_has_the_one_before_saved_when_it_is_killed(cluster):
    folder = cluster.folder / "saved"
    variables = {"FOLDER": folder, "MESH": "dp=2", "ZERO": 1}
    unbroken = cluster.start(FRAGILE).expect(0).out.strip()
    run = cluster.launch(2, FRAGILE, SLOW_STEP=7, GATE=cluster.folder / "never", **variables)
    wait_until(lambda: list(folder.glob("step-00000006-*")))
    run.signal(signal.SIGKILL)
    run.wait()
    wait_until(lambda: not subprocess.call(["flock", "-n", folder / ".lock", "true"]))
    assert (
        unbroken in cluster.launch(2, FRAGILE, METRICS=cluster.metrics, **variables).expect(0).out
    )
    assert read_metrics(cluster.metrics)[0]["step"] == 7


@PRELOADS
def test_the_launcher_waits_for_a_save_that_advances_and_not_for_one_that_is_stuck(cluster):
    for fault, status in [("slow", 3), ("hold", 1)]:
        cluster.metrics.unlink(missing_ok=True)
        command = training(cluster, 1, *ENDLESS, *ONLY_AT_THE_END, out=fault)
        spoiled = with_fault(cluster, fault, 1, *command, start="step-")
        run = cluster.launch(1, *spoiled, flags=["--grace", 1])
        cluster.await_step()
        run.signal(signal.SIGTERM)
        run.expect(status)
        assert bool(saved(cluster, fault)) == (status == 3)


@pytest.mark.parametrize("plan", [[], ["--zero", 3], ["--mesh", "pp=2"]], ids=str)
def test_workers_save_when_hpd_is_gone_for_good(cluster, plan):
    daemon = cluster.start_daemon("--lease", 2)
    workers = start_workers(cluster, "aa", *ENDLESS, *plan, HP_TIMEOUT=2)
    cluster.await_more_steps()
    daemon.signal(signal.SIGKILL)
    for worker in workers:
        worker.expect(1, "has not come back")
    if "--mesh" not in plan:
        check_resumes_without_loss(cluster, 1)
        return
    done = last_step(cluster)
    assert f"resuming after step {done}" in train(cluster, 2, done + 3, *plan).err
    resumed = last_hash(cluster)
    train(cluster, 2, done + 3, *plan, out="unbroken")
    assert resumed == last_hash(cluster)


@pytest.mark.parametrize("plan", [[], ["--zero", 1]], ids=str)
def test_sigterm_while_hpd_is_away_is_a_stop(cluster, plan):
    daemon = cluster.start_daemon()
    workers = start_workers(cluster, "aa", *ENDLESS, *plan)
    cluster.await_more_steps()
    daemon.signal(signal.SIGKILL)
    for worker in workers:
        worker.signal(signal.SIGTERM)
    for worker in workers:
        worker.expect(3, "the same command resumes")
    check_resumes_without_loss(cluster, 2)


def test_parts_that_hosts_saved_on_their_own_disks_are_brought_together(cluster):
    daemon = cluster.start_daemon("--lease", 2)
    plan = ["--mesh", "shard=2,tp=2"]
    workers = start_workers(cluster, "abbc", *ENDLESS, *plan, private=True, HP_TIMEOUT=2)
    cluster.await_more_steps()
    daemon.signal(signal.SIGKILL)
    for worker in workers:
        worker.expect(1, "part of step")
    done = last_step(cluster)
    cluster.start_daemon()
    for worker in start_workers(cluster, "cbaa", "--steps", done + 3, *plan, private=True):
        worker.expect(0)
    steps = [line["step"] for line in read_metrics(cluster.metrics)[:-1]]
    assert steps == list(range(1, done + 4))
    assert not list(cluster.folder.glob("?/checkpoints/parts-*"))
    resumed = last_hash(cluster)
    train(cluster, 4, done + 3, *plan, out="unbroken")
    assert resumed == last_hash(cluster)


@pytest.mark.parametrize("plan", [[], ["--mesh", "dp=2,shard=2"]], ids=str)
def test_those_who_wait_in_vain_for_more_workers_save(cluster, plan):
    cluster.start_daemon()
    first, *others = start_workers(cluster, "aaaa", *ENDLESS, *plan, HP_TIMEOUT=4)
    cluster.await_more_steps()
    first.signal(signal.SIGKILL)
    for worker in others:
        worker.expect(1, "HP_TIMEOUT", "is saved in")
    check_resumes_without_loss(cluster, 1)


def test_an_error_in_a_step_saves_the_one_before(cluster):
    variables = {"FOLDER": cluster.folder / "saved", "MESH": "dp=3", "ZERO": 2}
    cluster.launch(3, FRAGILE, MISHAPS="1 fail step 7", **variables).expect(1, "step 7 is saved")
    unbroken = cluster.start(FRAGILE).expect(0).out.strip()
    assert (
        unbroken in cluster.launch(3, FRAGILE, METRICS=cluster.metrics, **variables).expect(0).out
    )
    assert read_metrics(cluster.metrics)[0]["step"] == 8


@pytest.fixture
def small_disk(cluster):
    folder = cluster.folder / "small"
    folder.mkdir()
    if os.geteuid() != 0 or subprocess.call(["mount", "-t", "tmpfs", "-osize=8k", "none", folder]):
        pytest.skip("it needs the right to mount a file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_full_disk_of_the_metrics_saves_first_and_leaves_whole_lines(
    cluster, small_disk, workers
):
    metrics = small_disk / "metrics.jsonl"
    command = training(cluster, 1, *ENDLESS, *ONLY_AT_THE_END, "--metrics", metrics)
    run = cluster.launch(workers, *command, "--zero", 1) if workers else cluster.start(*command)
    run.expect(1, "No space left on device")
    *lines, rest = metrics.read_text().split("\n")
    assert rest == ""
    done = json.loads(lines[-1])["step"] + 1
    assert f"resuming after step {done}" in train(cluster, 1, done + 1).err


def test_a_line_that_a_power_cut_has_torn_is_dropped(cluster):
    cluster.metrics.write_text('{"step": 1}\n{"step": 2, "ti')
    cluster.start(*cluster.hptrain("--steps", 1)).expect(0)
    assert [line.get("step") for line in read_metrics(cluster.metrics)] == [1, 1, None]


@pytest.mark.parametrize("flags", [[], ["--lora", 2]], ids=["full", "lora"])
def test_sample_and_eval_take_a_stopped_run(cluster, flags):
    flags = ["--model", FOLDERS / "gpt2", "--data", MIXED, "--lr", 0.001, *flags]
    train(cluster, 1, 2, *flags)  # whose model the longer run outdates
    cluster.metrics.unlink()
    run = cluster.launch(2, *training(cluster, 1, *flags, *ENDLESS))
    cluster.await_more_steps()
    run.signal(signal.SIGTERM)
    run.expect(3)
    train(cluster, 1, last_step(cluster), *flags, out="finished")

    def sample(folder):
        command = ["hptrain", "sample", "--model", folder, "--temperature", 0, "--max-tokens", 9]
        return cluster.start(*command).expect(0).out

    out, finished = cluster.folder / "out", cluster.folder / "finished"
    assert evaluate(cluster, out) == pytest.approx(evaluate(cluster, finished), rel=1e-5)
    assert sample(out) == sample(finished)
    cluster.start(*cluster.hptrain("--model", out)).expect(1, "is an unfinished run")


@pytest.mark.parametrize("plan", [[], ["--zero", 1]], ids=str)
def test_a_frozen_holder_that_wakes_brings_the_lost_steps_back(cluster, plan):
    """The job is paused, so that it does not take those steps again meanwhile."""
    cluster.start_daemon("--lease", 2)
    command = training(cluster, 1, *ENDLESS, *ONLY_AT_THE_END, *plan)
    holder, other = (cluster.start_worker(rank, 2, *command, HP_MIN_WORKERS=1) for rank in range(2))
    cluster.await_more_steps()
    cluster.start("hpctl", "pause", "job", HP_DAEMON=cluster.address).expect(0)
    done = last_step(cluster)
    holder.signal(signal.SIGSTOP)
    if not plan:
        cluster.kill_and_await_loss(other)
        other = cluster.start_worker(1, 2, *command, HP_MIN_WORKERS=1)
    wait_until(lambda: "from the starting weights" in other.err)
    holder.signal(signal.SIGCONT)
    wait_until(lambda: f"from the checkpoint of step {done}\n" in holder.err)
    other.signal(signal.SIGTERM)
    holder.expect(3)
    check_resumes_without_loss(cluster, 1)


@pytest.mark.parametrize("number", [signal.SIGQUIT, signal.SIGUSR1, signal.SIGXCPU])
def test_a_schedulers_warning_is_a_stop_also_when_nobody_reads_the_log(cluster, number):
    reader, writer = os.pipe()
    os.close(reader)
    run = cluster.start(*training(cluster, 1, *ENDLESS), options={"stderr": writer})
    os.close(writer)
    cluster.await_step()
    run.signal(number)
    run.expect(3)
    check_resumes_without_loss(cluster, 1)


@pytest.mark.parametrize("mishap", ["kill", "fail"])
def test_a_failure_between_steps_saves_the_last(cluster, mishap):
    cluster.start_daemon()
    variables = {"FOLDER": cluster.folder / "saved", "REDUCES": 1, "HP_TIMEOUT": 2}
    first, _ = (
        cluster.start_worker(rank, 2, FRAGILE, MISHAPS=f"1 {mishap} between 7", **variables)
        for rank in range(2)
    )
    first.expect(1, "step 7 is saved")


@pytest.mark.parametrize("stuck", ["a peer", "hpd"])
def test_a_stop_that_cannot_go_on_saves_while_it_waits(cluster, stuck):
    daemon = cluster.start_daemon("--lease", 600)
    first, second = start_workers(cluster, "aa", *ENDLESS)
    cluster.await_more_steps()
    (daemon if stuck == "hpd" else second).signal(signal.SIGSTOP)
    first.signal(signal.SIGTERM)
    wait_until(lambda: saved(cluster))
    for process in first, second, daemon:
        process.signal(signal.SIGKILL)
        process.wait()
    check_resumes_without_loss(cluster, 1)


def test_a_program_that_waits_for_a_slow_peer_saves_its_part_too(cluster):
    cluster.start_daemon()
    variables = {"FOLDER": cluster.folder / "saved", "MESH": "dp=2", "ZERO": 1, "SLOW_STEP": 7}
    workers = [
        cluster.start_worker(rank, 2, FRAGILE, GATE=gate, **variables)
        for rank, gate in enumerate([cluster.folder / "never", cluster.folder])
    ]
    wait_until(lambda: list(cluster.folder.glob("saved/step-00000006-*")))
    for worker in workers:
        worker.signal(signal.SIGKILL)


def test_two_signals_at_once_are_one_stop(cluster):
    run = cluster.launch(2, *training(cluster, 1, *ENDLESS))
    cluster.await_step()
    run.signal(signal.SIGTERM)
    run.signal(signal.SIGHUP)
    run.expect(3)


def test_a_worker_that_wakes_after_a_stop_saves_its_part_and_does_not_claim_success(cluster):
    cluster.start_daemon("--lease", 2)
    first, frozen = start_workers(cluster, "aa", *ENDLESS, "--zero", 1)
    cluster.await_more_steps()
    [job] = cluster.query("jobs")
    cluster.start("hpctl", "pause", job["name"], HP_DAEMON=cluster.address).expect(0)
    frozen.signal(signal.SIGSTOP)
    wait_until(lambda: "the job waits" in first.err)
    first.signal(signal.SIGTERM)
    first.expect(3)
    frozen.signal(signal.SIGCONT)
    frozen.expect(3)
    check_resumes_without_loss(cluster, 1)


def test_a_job_that_starts_short_refuses_the_parts_of_another_run(cluster):
    daemon = cluster.start_daemon("--lease", 2)
    workers = start_workers(cluster, "ab", *ENDLESS, "--zero", 1, private=True, HP_TIMEOUT=2)
    cluster.await_more_steps()
    daemon.signal(signal.SIGKILL)
    for worker in workers:
        worker.expect(1, "part of step")
    cluster.start_daemon()
    command = training(cluster, 1, *ENDLESS, "--data", MIXED, out="a")
    cluster.start_worker(0, 2, *command, HP_MIN_WORKERS=1).expect(1, "--data has changed")
