"""What operators do to a running `hptrain`, and what happens to hpd under it."""

import os
import pty
import re
import shutil
import signal
import termios

import pytest
from harness import BUILD, ENDLESS, ROUTES, SANITIZED, SLOWED, read_metrics, wait_until

STEADY = ["--schedule", "constant", "--eval-every", 5]
SHRINK = ("--min-workers", 1, "--max-restarts", 0)
LEASE = 6 if SLOWED else 2


def train(cluster, workers, *flags, run_flags=SHRINK, **variables):
    run_flags = ["--job", "job", "--daemon", cluster.address, *run_flags]
    command = cluster.hptrain(*STEADY, *ENDLESS, *flags)
    return cluster.launch(workers, *command, flags=run_flags, **variables)


def order(cluster, command, *arguments):
    return cluster.start("hpctl", command, "job", *arguments, "--daemon", cluster.address)


def await_workers(cluster, count):
    wait_until(lambda: cluster.await_more_steps(1)["workers"] == count)


def stop_and_compare(cluster, runs, *flags, workers=1, has_rolled_back=False):
    """Ends the job, and checks each of its steps against a run that nothing has happened to."""
    cluster.await_more_steps()
    order(cluster, "stop").expect(0)
    for run in runs:
        run.expect(3)
    lines = read_metrics(cluster.metrics)
    path = cluster.folder / "undisturbed.jsonl"
    steps = max(line["step"] for line in lines)
    command = cluster.hptrain(*STEADY, *flags, "--steps", steps, "--metrics", path)
    cluster.launch(workers, *command).expect(0)
    expected = [(line["step"], line["loss"]) for line in read_metrics(path)[:-1]]
    found = [(line["step"], line["loss"]) for line in lines]
    assert (sorted(set(found)) if has_rolled_back else found) == expected


def kinds_of_events(cluster):
    return [event["kind"] for event in cluster.query("events", "job")]


@pytest.mark.parametrize(
    ("workers", "left", "flags"),
    [
        (2, 1, ""),
        (3, 2, "--zero 1"),
        (2, 1, "--zero 3"),
        (4, 2, "--mesh dp=2,tp=2 --zero 2"),
        (4, 2, "--mesh pp=2,dp=2 --zero 3"),
    ],
)
def test_a_drained_worker_and_its_successor_cost_no_step(cluster, workers, left, flags):
    cluster.start_daemon()
    first = train(cluster, workers, *flags.split())
    cluster.await_step()
    order(cluster, "drain", 0).expect(0)
    await_workers(cluster, left)
    wait_until(lambda: "rank 0 was drained" in first.err)
    second = train(cluster, 1, *flags.split(), run_flags=["--world-size", workers])
    await_workers(cluster, workers)
    is_divided = "--mesh" in flags
    stop_and_compare(cluster, [first, second], *flags.split(), workers=workers if is_divided else 1)
    assert {"drained", "joined", "stopped"} <= set(kinds_of_events(cluster))


def test_orders_that_cannot_be_obeyed_are_refused_with_the_reason(cluster):
    cluster.start_daemon()
    order(cluster, "pause").expect(1, 'there is no job named "job"')
    run = train(cluster, 2, run_flags=[])
    cluster.await_step()
    order(cluster, "drain", 1).expect(1, "would have 1 of the 2 workers that it needs")
    order(cluster, "drain", 2).expect(1, "has the ranks 0 to 1")
    order(cluster, "drain", "one").expect(2, '"one" is not a rank')
    stop_and_compare(cluster, [run])
    order(cluster, "resume").expect(1, "has been stopped")


@pytest.mark.parametrize("keeps_state", [True, False])
def test_a_paused_job_outlasts_its_timeout_a_death_and_a_restart_of_hpd(cluster, keeps_state):
    flags = ["--lease", LEASE, *(["--state-dir", cluster.folder / "state"] if keeps_state else [])]
    daemon = cluster.start_daemon(*flags)
    run = train(cluster, 3, HP_TIMEOUT=20 if SLOWED else 2)
    cluster.await_step()
    order(cluster, "pause").expect(0)
    steps = len(read_metrics(cluster.metrics))
    cluster.signal_worker("job", 1, signal.SIGKILL)
    wait_until(lambda: "going on" in run.err)
    daemon.signal(signal.SIGKILL)
    daemon.wait()
    cluster.start_daemon(*flags)
    cluster.start("sleep", 3).wait()
    [job] = cluster.query("jobs")
    assert (job["state"], job["steps_done"]) == ("paused", steps)
    assert len(read_metrics(cluster.metrics)) == steps
    order(cluster, "resume").expect(0)
    stop_and_compare(cluster, [run])


def test_a_stopped_job_saves_and_a_private_daemon_is_found_for_the_order(cluster):
    command = cluster.hptrain(*ENDLESS, "--out", cluster.folder / "out")
    run = cluster.launch(2, *command, flags=["--job", "job"])
    cluster.await_step()
    cluster.start("hpctl", "pause", "job").expect(0)
    assert re.search(
        r"\n[-\d]+ [:\d]+ +job +\d+ +paused", cluster.start("hpctl", "events").expect(0).out
    )
    cluster.start("hpctl", "stop", "job").expect(0)
    run.expect(3, "the same command resumes")
    assert f"step-{len(read_metrics(cluster.metrics)):08}" in run.err


@pytest.mark.parametrize("keeps_state", [True, False])
@pytest.mark.parametrize("route", ROUTES)
def test_a_job_outlives_hpd_with_its_meshes_and_layouts(cluster, route, keeps_state):
    state = cluster.folder / "state"
    daemon = cluster.start_daemon("--state-dir", state)
    run = train(cluster, 2, "--zero", 2, HP_ROUTE=route)
    cluster.await_step()

    def registry():
        return [
            sorted(cluster.query(kind, "job"), key=lambda entry: entry["name"])
            for kind in ["mesh", "layouts"]
        ]

    before = registry()
    daemon.signal(signal.SIGKILL)
    daemon.wait()
    if not keeps_state:
        shutil.rmtree(state)
    cluster.start_daemon("--state-dir", state)
    cluster.await_more_steps()
    assert registry() == before
    stop_and_compare(cluster, [run])
    assert "restarted" in kinds_of_events(cluster)


def test_hosts_that_no_longer_reach_each_other_go_on_through_hpd(cluster, network):
    address = f"tcp://{network.address(0)}:7070"
    flags = ["--listen", address, "--listen", cluster.address, "--insecure", "--lease", LEASE]
    daemon = cluster.start(*network.on(0, "hpd", *flags))
    wait_until(lambda: daemon.err.count("listening") == 2)
    launcher = ["hpctl", "run", "-n", 1, "--world-size", 2, "--job", "job", "--daemon", address]
    command = [*launcher, "--", *cluster.hptrain(*STEADY, *ENDLESS)]
    runs = [cluster.start(*network.on(host, *command), HP_HOST=f"host{host}") for host in (1, 2)]
    cluster.await_step()
    network.isolate([1, 2], is_on=True)
    wait_until(lambda: cluster.query("jobs")[0]["route"] == "broker")
    stop_and_compare(cluster, runs)
    assert "relinked" in kinds_of_events(cluster)


def test_a_newcomer_with_other_settings_is_refused_and_the_job_goes_on(cluster):
    cluster.start_daemon()
    run = train(cluster, 2)
    cluster.await_step()
    cluster.signal_worker("job", 1, signal.SIGKILL)
    await_workers(cluster, 1)
    train(cluster, 1, "--seed", 5, run_flags=["--world-size", 2]).expect(1, "the seed")
    stop_and_compare(cluster, [run])


def test_frozen_weights_are_read_again_when_a_shard_of_them_is_lost(cluster):
    cluster.start_daemon()
    flags = ["--lora", 2, "--from-scratch", "--zero", 3]
    run = train(cluster, 2, *flags, "--out", cluster.folder / "out", "--checkpoint-every", 3)
    wait_until(lambda: list(cluster.folder.glob("out/checkpoints/*/manifest.json")))
    cluster.signal_worker("job", 0, signal.SIGKILL)
    await_workers(cluster, 1)
    stop_and_compare(cluster, [run], *flags, has_rolled_back=True)
    assert "from the checkpoint of step" in run.err


@pytest.mark.skipif(SANITIZED, reason="a sanitizer has to be loaded first")
def test_a_leader_that_wakes_in_the_middle_of_an_export_spoils_nothing(cluster):
    cluster.start_daemon("--lease", LEASE)

    def start(rank, fault):
        faults = {
            "LD_PRELOAD": BUILD / "tests/cluster/libdisk_faults.so",
            "FAULT": fault,
            "FAULT_ON": "model.safetensors",
            "FAULT_AT": 3,
            "FAULT_MARK": cluster.folder / fault,
        }
        command = cluster.hptrain("--steps", 2, "--out", cluster.folder / "out")
        return cluster.start_worker(rank, 2, *command, HP_MIN_WORKERS=1, **faults)

    leader, successor = start(0, "stop"), start(1, "hold")
    wait_until((cluster.folder / "hold").exists)
    leader.signal(signal.SIGCONT)
    wait_until(lambda: not (cluster.folder / "out/model.safetensors.part").exists())
    (cluster.folder / "hold").unlink()
    successor.expect(0)
    cluster.start(*cluster.hptrain("--steps", 2, "--out", cluster.folder / "alone")).expect(0)
    written = [
        (cluster.folder / out / "model.safetensors").read_bytes() for out in ["out", "alone"]
    ]
    assert written[0] == written[1]
    assert not list(cluster.folder.glob("out/*.part"))


def test_a_job_that_is_stopped_with_too_few_workers_to_save_says_so(cluster):
    cluster.start_daemon()
    run = train(cluster, 2, "--mesh", "tp=2")
    cluster.await_step()
    cluster.signal_worker("job", 0, signal.SIGKILL)
    wait_until(lambda: "the job waits" in run.err)
    order(cluster, "stop").expect(0)
    run.expect(1, "stopped while it had 1 of the 2 workers that one replica of its model needs")


def test_hosts_with_private_folders_survive_losing_the_one_that_writes(cluster):
    cluster.start_daemon()

    def start(rank, host):
        out = cluster.folder / host
        flags = ["--zero", 3, "--checkpoint-every", 4, "--out", out, "--metrics", out / "metrics"]
        command = cluster.hptrain(*STEADY, *ENDLESS, *flags)
        return cluster.start_worker(rank, 3, *command, HP_HOST=host, HP_MIN_WORKERS=2)

    writer, *others = [start(rank, host) for rank, host in enumerate("abc")]
    wait_until(lambda: list(cluster.folder.glob("b/checkpoints/*/manifest.json")))
    writer.signal(signal.SIGKILL)
    writer.wait()
    lines = read_metrics(cluster.folder / "a/metrics")
    shutil.rmtree(cluster.folder / "a")
    cluster.metrics = cluster.folder / "b/metrics"
    cluster.await_more_steps()
    order(cluster, "stop").expect(0)
    for worker in others:
        worker.expect(3)
    lines += read_metrics(cluster.metrics)
    last = lines[-1]["step"]
    assert {line["step"] for line in lines} == set(range(1, last + 1))

    def finish(out):
        command = cluster.hptrain(*STEADY, "--steps", last + 1, "--out", cluster.folder / out)
        return cluster.start(*command).expect(0).err

    resumed = finish("c")
    assert f"resuming after step {last}" in resumed
    assert re.search(r"weights_hash \w+", finish("undisturbed"))[0] in resumed


def test_the_first_example_survives_a_kill_and_takes_a_newcomer(cluster):
    """It is over in a moment, so its leaders are held where they print, by a stopped terminal."""
    regression = BUILD / "examples/regression"
    cluster.start_daemon()
    screen, terminal = pty.openpty()
    termios.tcflow(terminal, termios.TCOOFF)

    def start(rank, **options):
        return cluster.start_worker(rank, 3, regression, options=options, HP_MIN_WORKERS=2)

    def await_step(step):
        wait_until(lambda: [job["steps_done"] for job in cluster.query("jobs")] == [step])

    first, second, third = start(0, stdout=terminal), start(1, stdout=terminal), start(2)
    await_step(100)
    first.signal(signal.SIGKILL)
    await_step(200)
    newcomer = start(0)
    pausing = order(cluster, "pause")
    wait_until(lambda: cluster.query("jobs")[0]["state"] == "paused")
    termios.tcflow(terminal, termios.TCOON)
    pausing.expect(0)
    wait_until(lambda: "on 3 of 3 workers" in newcomer.err)
    order(cluster, "resume").expect(0)
    for worker in newcomer, second, third:
        worker.expect(0)
    assert newcomer.out.splitlines() == cluster.start(regression).expect(0).out.splitlines()[2:]
    os.close(screen)
    os.close(terminal)


def test_a_job_that_is_paused_early_stands_still_before_its_first_step(cluster):
    cluster.start_daemon()
    command = cluster.hptrain(*STEADY, *ENDLESS)
    workers = [cluster.start_worker(0, 2, *command)]
    wait_until(lambda: cluster.query("jobs"))
    order(cluster, "pause").expect(0)
    workers.append(cluster.start_worker(1, 2, *command))
    wait_until(lambda: "paused" in kinds_of_events(cluster))
    assert not read_metrics(cluster.metrics)
    order(cluster, "resume").expect(0)
    stop_and_compare(cluster, workers)
