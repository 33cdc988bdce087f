"""A worker that sends heartbeats but holds its job up is expelled, and the rest go on."""

import pytest
from harness import BUILD, ROUTES, SANITIZED, SLOWED, wait_until
from unruly import LEASE, UNRULY, SpreadJob, events, expect_undisturbed, make_flag

TIMEOUT = 10 if SLOWED else 3
STUCK = f"was put out: it is stuck, and has kept the others waiting for more than {TIMEOUT} s"
CUT_OFF = "was put out: its heartbeats pass, but its data does not"


def start_workers(cluster, count, habits, **variables):
    cluster.start_daemon("--lease", LEASE)
    usual = {"HABITS": habits, "HOLD": make_flag(cluster, "hold"), "HP_TIMEOUT": TIMEOUT}
    return [cluster.start_worker(rank, count, UNRULY, **usual | variables) for rank in range(count)]


def list_losses(cluster):
    return [(event["rank"], event["steps_lost"]) for event in events(cluster, "lost")]


@pytest.mark.parametrize(
    ("place", "route"),
    [
        *(("step 5", route) for route in ROUTES),
        *((place, "shm") for place in ["evaluation 6", "saving 8", "finishing 8"]),
    ],
)
def test_a_stuck_worker_is_named_and_cannot_come_back(cluster, place, route):
    settings = {"HP_MIN_WORKERS": 1, "HP_ROUTE": route, "FOLDER": cluster.folder / "saved"}
    stuck, *rest = start_workers(cluster, 3, f"0 hang {place}", **settings)
    expect_undisturbed(cluster, *rest)
    assert f"rank 0 (pid {stuck.pid} on " in rest[0].err
    assert STUCK in rest[0].err
    assert list_losses(cluster) == [(0, 0)]
    assert events(cluster, "waiting")[0]["seconds_lost"] > TIMEOUT
    (cluster.folder / "hold").unlink()
    stuck.expect(1, f"rank 0 {STUCK}")


def test_a_worker_that_does_not_come_to_link_after_a_loss_is_expelled(cluster):
    workers = start_workers(cluster, 3, "1 hang step 5; 2 die step 5", HP_MIN_WORKERS=1)
    expect_undisturbed(cluster, workers[0])
    assert list_losses(cluster) == [(2, 0), (1, 0)]


def test_a_worker_that_is_stuck_in_a_recovery_is_expelled(cluster):
    habits = "2 die step 2; 1 hang rollback 0; 1 hang rollback 2"
    workers = start_workers(cluster, 3, habits, HP_MIN_WORKERS=1, MESH="dp=3", ZERO=2)
    expect_undisturbed(cluster, workers[0])
    assert [rank for rank, _ in list_losses(cluster)] == [2, 1]


@pytest.mark.skipif(SANITIZED, reason="a sanitizer has to be loaded first")
def test_a_worker_whose_disk_hangs_in_a_save_is_expelled(cluster):
    cluster.start_daemon("--lease", LEASE)
    usual = {"HP_MIN_WORKERS": 1, "HP_TIMEOUT": TIMEOUT, "FOLDER": cluster.folder / "saved"}
    mark = cluster.folder / "mark"
    faults = {"LD_PRELOAD": BUILD / "tests/cluster/libdisk_faults.so", "FAULT": "hold"}
    faults |= {"FAULT_AT": 1, "FAULT_FROM": ".safetensors", "FAULT_MARK": mark}
    cluster.start_worker(2, 3, UNRULY, **usual, **faults)
    expect_undisturbed(cluster, *(cluster.start_worker(n, 3, UNRULY, **usual) for n in range(2)))
    assert list_losses(cluster) == [(2, 0)]
    mark.unlink()


def test_a_stuck_worker_with_the_only_copy_of_a_shard_costs_the_steps_since_a_checkpoint(cluster):
    sharded = {"MESH": "dp=2", "ZERO": 1, "FOLDER": cluster.folder / "saved"}
    workers = start_workers(cluster, 2, "1 hang step 6", HP_MIN_WORKERS=1, **sharded)
    expect_undisturbed(cluster, workers[0])
    assert list_losses(cluster) == [(1, 2)]


def test_a_launcher_replaces_a_stuck_worker(cluster):
    cluster.start_daemon("--lease", LEASE)
    flags = ["--daemon", cluster.address, "--job", "job", "--max-restarts", 1, "--min-workers", 2]
    hold = make_flag(cluster, "hold")
    run = cluster.launch(
        2, UNRULY, flags=flags, HABITS="1 hang step 5", HOLD=hold, HP_TIMEOUT=2 * TIMEOUT
    )
    expect_undisturbed(cluster, run)
    assert "rank 1 is started again" in run.err
    assert run.out.count("weights") == 2


def test_a_job_that_needs_its_stuck_workers_fails_with_the_call_that_waited(cluster):
    workers = start_workers(cluster, 3, "1 hang step 5; 2 hang step 5", HP_MIN_WORKERS=2)
    workers[0].expect(1, "job job failed: rank 0 is in all-reduce", "(HP_TIMEOUT) for ranks 1, 2")
    assert list_losses(cluster) == []


@pytest.mark.parametrize("route", ["auto", "broker"])
def test_a_host_that_drops_large_packets_is_expelled_until_it_is_mended(cluster, network, route):
    job = SpreadJob(cluster, network, HP_ROUTE=route)
    job.await_steps()
    network.drop_large_packets(2, True)
    job.workers[2].expect(1, f"rank 2 {CUT_OFF}")
    job.await_steps()
    assert job.describe()["route"] == ("direct" if route == "auto" else route)

    generation = job.describe()["generation"]
    successor = job.start(2)
    wait_until(lambda: "but data does not" in successor.err)
    assert job.describe()["generation"] == generation
    network.drop_large_packets(2, False)
    wait_until(lambda: "running" in successor.err)
    job.finish(*job.workers[:2], successor)
    assert list_losses(cluster) == [(2, 0)]


def test_a_job_that_its_launchers_let_shrink_does_not_wait_for_such_a_host(cluster, network):
    launcher = ["hpctl", "run", "-n", 1, "--world-size", 3, "--job", "job", "--"]
    job = SpreadJob(cluster, network, launcher, HP_MIN_WORKERS="")
    job.await_steps()
    network.drop_large_packets(2, True)
    wait_until(lambda: "is started again" in job.workers[2].err)
    job.finish(*job.workers[:2])


def test_such_a_host_is_expelled_as_the_job_starts(cluster, network):
    network.drop_large_packets(1, True)
    job = SpreadJob(cluster, network)
    job.workers[1].expect(1, f"rank 1 {CUT_OFF}")
    job.finish(job.workers[0], job.workers[2])


def test_such_a_host_is_expelled_if_it_cannot_even_hear_of_a_new_generation(cluster, network):
    job = SpreadJob(cluster, network)
    job.await_steps()
    network.drop_large_packets(2, True, longest=400, outgoing=False)
    job.workers[2].expect(1, f"rank 2 {CUT_OFF}")
    job.finish(*job.workers[:2])


def test_if_it_is_the_host_of_hpd_its_workers_are_expelled_and_not_the_others(cluster, network):
    job = SpreadJob(cluster, network)
    job.await_steps()
    network.drop_large_packets(0, True, longest=1400)
    job.workers[0].expect(1, f"rank 0 {CUT_OFF}")
    job.await_steps()
    generation = job.describe()["generation"]
    job.start(0)
    wait_until(lambda: events(cluster, "joined"))
    job.await_steps(50)
    assert job.describe()["generation"] == generation
    job.finish(*job.workers[1:])


def test_the_only_holder_of_a_shard_is_waited_for(cluster, network):
    job = SpreadJob(cluster, network, MESH="dp=3", ZERO=1)
    job.await_steps()
    network.drop_large_packets(2, True)
    [wait] = wait_until(lambda: events(cluster, "waiting"))
    assert "no route carries the data of rank 2" in wait["text"]
    network.drop_large_packets(2, False)
    job.finish(*job.workers)
    assert list_losses(cluster) == []


@pytest.mark.parametrize("needed", [1, 3])
def test_it_is_waited_for_only_until_the_timeout(cluster, network, needed):
    settings = {"MESH": "dp=3", "ZERO": 1, "HP_MIN_WORKERS": needed, "HP_TIMEOUT": 2 * TIMEOUT}
    job = SpreadJob(cluster, network, **settings)
    job.await_steps()
    network.drop_large_packets(2, True)
    if needed == 3:
        job.workers[0].expect(1, "job job failed: ", "no route carries the data of rank 2")
    else:
        job.workers[2].expect(1, f"rank 2 {CUT_OFF}")
        wait_until(lambda: "from the starting weights" in job.workers[0].err)
        job.finish(*job.workers[:2])
