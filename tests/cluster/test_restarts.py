"""Whom `hpctl run` starts again, whom it leaves alone, and what its exit status says."""

import os
import re
import signal
import socket
import time

import hpd_pb2 as pb
import pytest
from harness import BUILD, ENDLESS, SANITIZED, SCRIPTED, SLOWED, read_metrics, wait_until
from protocol import Connection

FRAGILE = BUILD / "tests/cluster/fragile_worker"
STEADY = ["--schedule", "constant"]
LEASE = 6 if SLOWED else 2
PRELOADS = pytest.mark.skipif(SANITIZED, reason="a sanitizer has to be loaded first")
DIE = "kill -KILL $$"


def launch(cluster, workers, command, *flags, **variables):
    flags = ["--job", "job", "--daemon", cluster.address, *flags]
    return cluster.launch(workers, *command, flags=flags, **variables)


def order(cluster, command, *arguments):
    return cluster.start("hpctl", command, "job", *arguments, "--daemon", cluster.address)


def job_of(cluster):
    [job] = cluster.query("jobs")
    return job


def kinds_of_events(cluster):
    return [event["kind"] for event in cluster.query("events", "job")]


def first_does(cluster, rank, script, command):
    """The rank's first process runs the script before the command."""
    first = f"[ $HP_RANK = {rank} ] && mkdir {cluster.folder}/first{rank} 2>/dev/null"
    return ["sh", "-c", f'if {first}; then {script}; fi; exec "$@"', "sh", *command]


def fault_on(cluster, path, fault="kill"):
    """A script after which the worker is struck when it first changes such a path."""
    library = BUILD / "tests/cluster/libdisk_faults.so"
    mark = cluster.folder / "struck"
    return f"export LD_PRELOAD={library} FAULT={fault} FAULT_ON={path} FAULT_AT=1 FAULT_MARK={mark}"


def saving(cluster, steps, *flags):
    return cluster.hptrain(*STEADY, "--steps", steps, "--out", cluster.folder / "out", *flags)


def expect_undisturbed(cluster, runs, steps):
    for run in runs:
        run.expect(0)
    path = cluster.folder / "undisturbed.jsonl"
    cluster.start(*cluster.hptrain(*STEADY, "--steps", steps, "--metrics", path)).expect(0)
    found, expected = (read_metrics(each)[-1]["weights_hash"] for each in [cluster.metrics, path])
    assert found == expected


def expect_no_step_twice(cluster):
    steps = [line["step"] for line in read_metrics(cluster.metrics) if "step" in line]
    assert steps == list(range(1, len(steps) + 1))


# ---- Losses in training ----


def test_by_default_a_dead_worker_costs_one_step(cluster):
    run = cluster.launch(2, FRAGILE, MISHAPS="0 kill step 5", METRICS=cluster.metrics)
    run.expect(0, "rank 0 is started again", "going on after step 5 on 2 of 2 workers")
    assert cluster.start(FRAGILE).expect(0).out in run.out
    expect_no_step_twice(cluster)


def test_by_default_the_job_goes_on_without_a_worker_that_has_used_up_its_restarts(cluster):
    cluster.start_daemon()
    run = launch(cluster, 2, cluster.hptrain(*ENDLESS))
    for restarts in range(4):
        wait_until(lambda count=restarts: run.err.count("going on after") == count)
        assert cluster.await_more_steps(2)["workers"] == 2
        cluster.signal_worker("job", 1, signal.SIGKILL)
    wait_until(lambda: "on 1 of 2 workers" in run.err)
    assert cluster.await_more_steps(2)["workers"] == 1
    assert run.err.count("started again") == 3
    expect_no_step_twice(cluster)


@pytest.mark.parametrize("zero", [0, 3])
def test_workers_that_all_freeze_are_left_alone_and_lose_no_step(cluster, zero):
    cluster.start_daemon("--lease", LEASE)
    run = launch(cluster, 2, cluster.hptrain(*ENDLESS, "--zero", zero), "--max-restarts", 3)
    cluster.await_more_steps()
    pids = [worker["pid"] for worker in cluster.query("workers", "job")]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: kinds_of_events(cluster).count("lost") == 2)
    time.sleep(3)  # in which nothing must happen
    assert "was killed" not in run.err
    for pid in pids:
        os.kill(pid, signal.SIGCONT)
    wait_until(lambda: "going on after" in run.err)
    cluster.await_more_steps()
    expect_no_step_twice(cluster)


def test_a_frozen_worker_with_the_only_copy_of_a_shard_is_waited_for(cluster):
    cluster.start_daemon("--lease", LEASE)
    sharded = {"MESH": "dp=2", "ZERO": 2, "METRICS": cluster.metrics}
    run = launch(cluster, 2, [FRAGILE], "--max-restarts", 3, MISHAPS="1 stop step 7", **sharded)
    wait_until(lambda: "the job waits" in run.err)
    time.sleep(4)  # longer than it takes to replace a worker whose state has a copy
    assert "was killed" not in run.err
    cluster.signal_worker("job", 1, signal.SIGCONT)
    run.expect(0, "going on after step 7 on 2 of 2 workers\n")
    expect_no_step_twice(cluster)


@pytest.mark.parametrize("outage", [0, 6])
def test_workers_that_are_killed_as_hpd_loses_its_state_are_restarted(cluster, outage):
    daemon = cluster.start_daemon()
    run = launch(cluster, 2, saving(cluster, 10**8, "--checkpoint-every", 2), "--max-restarts", 2)
    cluster.await_more_steps(6)
    pids = [worker["pid"] for worker in cluster.query("workers", "job")]
    daemon.signal(signal.SIGKILL)
    daemon.wait()
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    time.sleep(outage)
    cluster.start_daemon()
    wait_until(lambda: "resuming after step" in run.err or run.popen.poll() is not None)
    assert run.err.count("started again") == 2
    cluster.await_more_steps()
    run.signal(signal.SIGTERM)
    run.expect(3)


def test_a_host_that_is_silent_gives_up_its_ranks_though_it_had_restarts_left(cluster):
    cluster.start_daemon("--lease", LEASE)
    command = cluster.hptrain(*ENDLESS)
    flags = ["--world-size", 2, "--max-restarts", 3]
    first = launch(cluster, 1, command, *flags)
    wait_until(lambda: cluster.query("jobs"))
    second = launch(cluster, 1, command, *flags)
    cluster.await_step()
    second.signal(signal.SIGSTOP)
    time.sleep(0.5)  # so that it has been silent for longer than its worker
    cluster.signal_worker("job", 1, signal.SIGSTOP)
    wait_until(lambda: "the job waits" in first.err)
    third = launch(cluster, 1, command, *flags)
    wait_until(lambda: "on 2 of 2 workers" in first.err or third.popen.poll() is not None)
    assert third.popen.poll() is None, third.err


def test_a_newcomer_that_a_waiting_job_needs_cannot_be_drained(cluster):
    cluster.start_daemon()
    workers = [cluster.start_worker(rank, 3, *cluster.hptrain(*ENDLESS)) for rank in range(3)]
    cluster.await_step()
    for victim in workers[1:]:
        victim.signal(signal.SIGKILL)
    wait_until(lambda: kinds_of_events(cluster).count("lost") == 2)
    cluster.start_worker(1, 3, *cluster.hptrain(*ENDLESS))
    wait_until(lambda: "joined" in kinds_of_events(cluster))
    order(cluster, "drain", 1).expect(1, "without rank 1, job job would have 1 of the 3 workers")


# ---- Losses before and after it ----


@PRELOADS
@pytest.mark.parametrize("flags", [[], ["--max-restarts", 1]], ids=["default", "one restart"])
@pytest.mark.parametrize("moment", ["exec", "set-up", "resume"])
def test_a_worker_that_is_killed_before_the_training_is_restarted(cluster, moment, flags):
    cluster.start_daemon()
    if moment == "resume":
        cluster.start(*saving(cluster, 2)).expect(0)
    script = DIE if moment == "exec" else fault_on(cluster, "/out/")
    run = launch(cluster, 3, first_does(cluster, 1, script, saving(cluster, 4)), *flags)
    expect_undisturbed(cluster, [run], 4)
    assert "was killed by SIGKILL" in run.err
    assert ("resuming after step 2" in run.err) == (moment == "resume")
    assert job_of(cluster)["state"] == "finished"


@PRELOADS
@pytest.mark.parametrize("flags", [[], ["--min-workers", 2]], ids=["all", "two"])
@pytest.mark.parametrize("fault", ["kill", "stop"])
def test_the_launchers_of_all_hosts_start_over_together(cluster, fault, flags):
    cluster.start_daemon("--lease", LEASE)
    command = first_does(cluster, 2, fault_on(cluster, "/out/", fault), saving(cluster, 4))
    flags = ["--world-size", 4, "--max-restarts", 1, *flags]
    runs = [launch(cluster, 2, command, *flags, HP_HOST=host) for host in "ab"]
    expect_undisturbed(cluster, runs, 4)
    assert kinds_of_events(cluster).count("started") == 2


@PRELOADS
def test_a_job_that_loses_a_host_while_it_starts_goes_on_with_its_minimum(cluster):
    cluster.start_daemon()
    flags = ["--world-size", 2, "--min-workers", 1, "--max-restarts", 1]
    staying = launch(cluster, 1, saving(cluster, 4), *flags)
    wait_until(lambda: cluster.query("jobs"))
    held = first_does(cluster, 1, fault_on(cluster, "/out/", "hold"), saving(cluster, 4))
    lost = launch(cluster, 1, held, *flags)
    wait_until((cluster.folder / "struck").exists)
    lost.signal(signal.SIGKILL)
    expect_undisturbed(cluster, [staying], 4)


def test_a_start_that_always_kills_a_worker_ends_with_the_restarts(cluster):
    command = ["sh", "-c", f'[ $HP_RANK = 0 ] || {DIE}; exec "$@"', "sh", *cluster.hptrain()]
    run = cluster.launch(2, *command).expect(1, "rank 1 has used up its 3 restarts")
    assert run.err.count("started again") == 3


def test_a_program_that_never_joins_is_not_run_twice_by_default(cluster):
    assert cluster.launch(1, "sh", "-c", f"echo ran; {DIE}").expect(1).out == "[0] ran\n"


@PRELOADS
@pytest.mark.parametrize("is_asked", [False, True])
def test_a_program_that_has_no_trainer_yet_is_run_again_only_if_the_user_asks(cluster, is_asked):
    command = first_does(cluster, 1, fault_on(cluster, "/saved"), [FRAGILE])
    flags = ["--max-restarts", 1] if is_asked else []
    run = cluster.launch(2, *command, flags=flags, FOLDER=cluster.folder / "saved")
    run.expect(0 if is_asked else 1)
    assert ("started again" in run.err) == is_asked
    assert (cluster.start(FRAGILE).expect(0).out in run.out) == is_asked


@PRELOADS
@pytest.mark.parametrize("path", ["/step-", "model.safetensors"], ids=["save", "export"])
def test_by_default_a_leader_may_die_while_it_writes_the_result(cluster, path):
    command = first_does(cluster, 0, fault_on(cluster, path), saving(cluster, 4))
    expect_undisturbed(cluster, [cluster.launch(2, *command)], 4)
    assert (cluster.folder / "struck").exists()
    assert (cluster.folder / "out/model.safetensors").exists()


@pytest.mark.parametrize(("program", "status"), [("hptrain", 0), ("own", 1)])
def test_a_death_after_the_training_fails_only_a_program_that_may_have_more_to_do(
    cluster, program, status
):
    command = saving(cluster, 2) if program == "hptrain" else [FRAGILE]
    run = cluster.launch(2, *first_does(cluster, 1, f'"$@"; {DIE}', command))
    run.expect(status, "was killed by SIGKILL")
    assert "started again" not in run.err


# ---- Hosts that are late ----


@pytest.mark.parametrize("flags", [[], ["--min-workers", 2]], ids=["all", "two"])
def test_a_second_host_may_be_late(cluster, flags):
    cluster.start_daemon()

    def start(host):
        command = cluster.hptrain(*STEADY, *ENDLESS, "--out", cluster.folder / host)
        return launch(cluster, 2, command, "--world-size", 4, *flags, HP_HOST=host)

    first = start("a")
    if flags:
        cluster.await_step()
    else:
        time.sleep(4)  # longer than a job with a minimum waits for more
        assert job_of(cluster)["state"] == "forming"
    start("b")
    wait_until(lambda: cluster.await_more_steps(1)["workers"] == 4)
    expect_no_step_twice(cluster)
    assert first.err.count("the data has") == first.err.count("validation has") == 1


@PRELOADS  # stdbuf does
def test_a_launcher_waits_for_the_end_of_a_job_that_has_finished_training(cluster):
    cluster.start_daemon()
    unread, output = os.pipe()
    os.set_blocking(output, False)
    with pytest.raises(BlockingIOError):  # noqa: PT012
        while True:
            os.write(output, bytes(4096))
    os.set_blocking(output, True)
    command = ["stdbuf", "-oL", FRAGILE]
    early = cluster.start_worker(
        0, 1, *command, options={"stdout": output}, METRICS=cluster.metrics
    )
    wait_until(lambda: phase_of(cluster) == pb.CLOSING)
    late = launch(cluster, 1, [FRAGILE])
    wait_until(lambda: late.err)
    os.read(unread, 1 << 20)
    early.expect(0)
    assert "weights" in late.expect(0, "waiting: job job has finished training").out
    os.close(unread)
    os.close(output)


def phase_of(cluster):
    asking = Connection(cluster.address)
    jobs = asking.ask(query=pb.Query()).report.jobs
    asking.socket.close()
    return jobs[0].phase if jobs else None


# ---- Stops ----


def test_a_worker_that_has_stopped_and_saved_is_not_restarted_and_its_status_is_passed_on(cluster):
    run = cluster.launch(2, "sh", "-c", "exit 3", flags=["--max-restarts", 5]).expect(3)
    assert "started again" not in run.err


@pytest.mark.parametrize("how", ["signal", "order"])
def test_a_program_that_ends_its_run_early_leaves_a_stopped_job(cluster, how):
    cluster.start_daemon()
    command = [BUILD / "examples/recommender", "dp=2", cluster.folder / "saved", 10**8]
    workers = [cluster.start_worker(rank, 2, *command) for rank in range(2)]
    wait_until(lambda: any(job["steps_done"] for job in cluster.query("jobs")))
    if how == "signal":
        workers[1].signal(signal.SIGTERM)
    else:
        order(cluster, "stop").expect(0)
    for worker in workers:
        worker.wait()
    assert job_of(cluster)["state"] == "stopped"
    assert kinds_of_events(cluster)[-1] == "stopped"


@PRELOADS
def test_a_job_that_is_told_to_stop_after_its_last_step_has_finished(cluster):
    cluster.start_daemon()
    held = first_does(
        cluster, 0, fault_on(cluster, "model.safetensors", "hold"), saving(cluster, 2)
    )
    run = launch(cluster, 2, held)
    wait_until((cluster.folder / "struck").exists)
    order(cluster, "stop").expect(0)
    (cluster.folder / "struck").unlink()
    run.expect(0)
    assert job_of(cluster)["state"] == "finished"


def test_the_launcher_of_a_drained_worker_does_not_claim_success(cluster):
    cluster.start_daemon()
    command = cluster.hptrain(*ENDLESS)
    flags = ["--world-size", 2, "--min-workers", 1]
    drained = launch(cluster, 1, command, *flags)
    wait_until(lambda: cluster.query("jobs"))
    launch(cluster, 1, command, *flags)
    wait_until(lambda: cluster.await_more_steps(1)["workers"] == 2)
    order(cluster, "drain", 0).expect(0)
    drained.expect(3)
    assert job_of(cluster)["state"] == "running"


def test_hptrain_that_is_stopped_before_it_trains_has_not_failed(cluster):
    run = cluster.launch(2, "sh", "-c", "echo ready; exec sleep 1000", "hptrain")
    wait_until(lambda: run.out.count("ready") == 2)
    run.signal(signal.SIGTERM)
    run.expect(3)


@PRELOADS
@pytest.mark.parametrize("how", ["signal", "order"])
@pytest.mark.parametrize("moment", ["forming", "set-up"])
def test_a_job_that_is_stopped_while_it_starts_has_not_failed(cluster, moment, how):
    cluster.start_daemon()
    mark = cluster.folder / "struck"
    late = f"touch {mark}; sleep 1000"
    script = late if moment == "forming" else fault_on(cluster, "/out/", "hold")
    run = launch(cluster, 2, first_does(cluster, 1, script, saving(cluster, 4)))
    wait_until(lambda: mark.exists() and job_of(cluster)["workers"] > 0)
    if how == "signal":
        run.signal(signal.SIGTERM)
    else:
        order(cluster, "stop").expect(0)
        mark.unlink()
    run.expect(3)
    assert job_of(cluster)["state"] == "stopped"
    assert "started again" not in run.err


def test_a_launcher_that_is_stopped_while_it_waits_for_hpd_has_not_failed(cluster):
    address = cluster.folder / "silent.sock"
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(address))
        silent.listen()
        silent.settimeout(60)
        run = cluster.launch(1, "true", flags=["--daemon", f"ipc://{address}"])
        with silent.accept()[0]:
            run.signal(signal.SIGTERM)
            run.expect(3, "stopped waiting for hpd")


SAVES = "for i in $(seq 30); do kill -URG $HP_LAUNCHER_PID; sleep 0.1; done; echo saved"
IDLES = "echo ready; while :; do sleep 0.02; done"


def test_a_worker_whose_save_advances_outlasts_the_grace(cluster):
    script = f"trap '{SAVES}; exit 3' TERM; {IDLES}"
    run = cluster.launch(1, "sh", "-c", script, flags=["--grace", 1])
    wait_until(lambda: run.out)
    run.signal(signal.SIGTERM)
    assert "saved" in run.expect(3).out


def test_it_is_not_terminated_after_the_jobs_failure_either(cluster):
    script = f"[ $HP_RANK = 0 ] || exit 1; {SAVES}; exit 1"
    run = cluster.launch(2, "sh", "-c", script, flags=["--grace", 1]).expect(1)
    assert "saved" in run.out


@pytest.mark.parametrize("signals", [1, 2])
def test_a_save_that_stalls_or_a_second_signal_ends_the_wait(cluster, signals):
    saves = "kill -URG $HP_LAUNCHER_PID; echo saving; sleep 0.1"
    script = f"{saves}; sleep 1000" if signals == 1 else f"while :; do {saves}; done"
    run = cluster.launch(1, "sh", "-c", f"trap '{script}' TERM; {IDLES}", flags=["--grace", 1])
    wait_until(lambda: run.out)
    run.signal(signal.SIGTERM)
    wait_until(lambda: "saving" in run.out)
    if signals == 2:
        wait_until(lambda: run.out.count("saving") > 4)  # two at once would count as one
        run.signal(signal.SIGTERM)
    run.expect(1, "was killed by SIGKILL")


@PRELOADS
def test_a_job_starts_over_if_hpd_is_lost_with_its_state_while_it_carries_the_set_up(cluster):
    daemon = cluster.start_daemon("--lease", 1)
    command = first_does(cluster, 1, fault_on(cluster, "/out/", "hold"), saving(cluster, 4))
    run = launch(cluster, 2, command, "--route", "broker")
    wait_until((cluster.folder / "struck").exists)
    daemon.signal(signal.SIGKILL)
    daemon.wait()
    (cluster.folder / "struck").unlink()
    wait_until(lambda: run.err.count("exited with status 1") == 2)
    cluster.start_daemon()
    expect_undisturbed(cluster, [run], 4)


def test_a_worker_that_replaces_a_dead_one_does_not_end_the_job_of_a_silent_one(cluster):
    cluster.start_daemon("--lease", LEASE)
    command = saving(cluster, 10**8)
    silent, dead = (cluster.start_worker(rank, 2, *command, HP_MIN_WORKERS=1) for rank in range(2))
    cluster.await_step()
    silent.signal(signal.SIGSTOP)
    wait_until(lambda: "was silent" in dead.err)
    cluster.kill_and_await_loss(dead)
    successor = cluster.start_worker(1, 2, *command, HP_MIN_WORKERS=1)
    wait_until(lambda: "going on" in successor.err)
    silent.signal(signal.SIGCONT)
    wait_until(lambda: "on 2 of 2 workers" in silent.err)


# ---- Releases ----


def join_as(cluster, rank, release, arithmetic=0):
    """A worker of that release, which for 0.1.0 is none; and hpd's answer to it."""
    worker = Connection(cluster.address)
    facts = {"host": "old", "kernels": "plain", "timeout": 60} | (
        {"release": release} if release else {}
    )
    join = pb.Join(
        job="job", world_size=2, rank=rank, token=rank + 7, arithmetic=arithmetic, **facts
    )
    return worker, worker.ask(join=join)


@pytest.mark.parametrize(("release", "named"), [("", "0.1.0, which"), ("9.9.9", "release 9.9.9")])
def test_workers_of_two_releases_cannot_start_a_job(cluster, release, named):
    cluster.start_daemon()
    other, _ = join_as(cluster, 0, release)
    cluster.start_worker(1, 2, SCRIPTED, "unused", HP_TIMEOUT=5).expect(1, named, "one release")
    assert re.search("failed: rank 1 on .* has release", other.refusal())


def test_a_newcomer_of_another_release_is_refused_and_the_job_goes_on(cluster):
    cluster.start_daemon()
    cluster.start_worker(0, 2, *cluster.hptrain(*ENDLESS), HP_MIN_WORKERS=1)
    cluster.await_step()
    _, answer = join_as(cluster, 1, "")
    assert "rank 1 on old has the first release, 0.1.0" in answer.refusal.reason
    assert "refused" in kinds_of_events(cluster)
    cluster.await_more_steps()


def own_release(cluster):
    return cluster.start("hpd", "--version").expect(0).out.split()[1]


def test_workers_of_two_versions_of_the_arithmetic_cannot_start_a_job(cluster):
    cluster.start_daemon()
    other, _ = join_as(cluster, 0, own_release(cluster), arithmetic=99)
    worker = cluster.start_worker(1, 2, SCRIPTED, "unused", HP_TIMEOUT=5)
    worker.expect(1, "with version 99 of the arithmetic", "one release")
    assert re.search(r"failed: rank 1 on .* with version \d+ of the arithmetic", other.refusal())


@pytest.mark.parametrize("has_state", [True, False])
def test_a_restarted_hpd_still_takes_only_newcomers_of_the_jobs_arithmetic(cluster, has_state):
    flags = ["--lease", 2, *(["--state-dir", cluster.folder / "state"] if has_state else [])]
    daemon = cluster.start_daemon(*flags)
    cluster.start_worker(0, 2, *cluster.hptrain(*ENDLESS), HP_MIN_WORKERS=1)
    cluster.await_step()
    daemon.signal(signal.SIGKILL)
    daemon.wait()
    cluster.start_daemon(*flags)
    cluster.await_more_steps()
    for version, named in [(99, "version 99"), (0, "no version")]:
        _, answer = join_as(cluster, 1, own_release(cluster), version)
        assert f"with {named} of the arithmetic, but the other" in answer.refusal.reason
    cluster.start_worker(1, 2, *cluster.hptrain(*ENDLESS), HP_MIN_WORKERS=1)
    wait_until(lambda: read_metrics(cluster.metrics, -1)[0]["workers"] == 2)


def test_workers_of_the_first_release_alone_make_a_job(cluster):
    cluster.start_daemon()
    workers = [join_as(cluster, rank, "")[0] for rank in range(2)]
    assert [worker.receive()[0].generation.id.counter for worker in workers] == [1, 1]
