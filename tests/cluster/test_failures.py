"""Whatever goes wrong, every worker ends with a message that names the cause."""

import signal

import pytest
from harness import ENDLESS, SCRIPTED, SLOWED, TEXT


def start_pair(cluster, *argv, **variables):
    return [cluster.start_worker(rank, 2, *argv, **variables) for rank in range(2)]


def start_training(cluster):
    """The job needs both, and waits a short while for one that is lost."""
    workers = start_pair(cluster, *cluster.hptrain(*ENDLESS), HP_TIMEOUT=15 if SLOWED else 4)
    cluster.await_step()
    return workers


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_worker_is_noticed_without_waiting_for_its_lease(cluster, victim):
    cluster.start_daemon("--lease", 3600)
    workers = start_training(cluster)
    workers[victim].signal(signal.SIGKILL)
    workers[1 - victim].expect(
        1,
        f"job job failed: rank {victim} (pid {workers[victim].pid} on ",
        "died or lost its connection",
        "the job waits for up to",
        "with 1 of the 2 workers that it needs (--min-workers)",
    )
    assert cluster.query("jobs")[0]["state"] == "failed"


def test_a_stopped_worker_ends_with_its_lease_and_is_told_when_it_wakes(cluster):
    cluster.start_daemon("--lease", 2)
    workers = start_training(cluster)
    workers[1].signal(signal.SIGSTOP)
    workers[0].expect(1, "rank 1 (pid", "was silent for 2 s")
    workers[1].signal(signal.SIGCONT)
    workers[1].expect(1, "was silent for 2 s")


def test_a_long_computation_is_not_taken_for_a_death(cluster):
    cluster.start_daemon("--lease", 2)
    for worker in start_pair(cluster, SCRIPTED, "slow"):
        worker.expect(0)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_workers_end_when_the_daemon_does_not_come_back(cluster, how):
    daemon = cluster.start_daemon("--lease", 2)
    workers = start_training(cluster)
    daemon.signal(how)
    for worker in workers:
        worker.expect(1, f"hpd at {cluster.address} has stopped, died or been cut off")


def test_a_missing_daemon_is_named_by_workers_the_launcher_and_queries(cluster):
    for process in [
        cluster.start_worker(0, 2, *cluster.hptrain()),
        cluster.launch(2, "true", HP_DAEMON=cluster.address),
        cluster.start("hpctl", "jobs", "--daemon", cluster.address),
    ]:
        process.expect(1, f"hpd at {cluster.address} did not answer in 5 s; is it running?")


@pytest.mark.parametrize(
    ("scenario", "messages"),
    [
        ("shape", ["workers disagree on b: rank 0 has float32 [1]", "but rank 1 has float32 [2]"]),
        ("dtype", ["workers disagree on c: rank 0 has float32 [1]", "but rank 1 has float64 [1]"]),
        ("extra", ["the number of parameters: rank 0 has 3", "but rank 1 has 4"]),
        ("frozen", ["workers disagree on the parameters that train"]),
        ("weights", ["workers disagree on the starting weights"]),
        ("error", ["rank 1: add: shapes do not broadcast, [2] and [3]"]),
        ("overflow", ["in step 4 the loss is not finite"]),
        ("longer", ['rank 1 is in all-reduce 1 "a"', "but rank 0 waits in a vote"]),
        ("drift", ["replicas differ in the check of the weights after step 1"]),
    ],
)
def test_a_fault_of_one_rank_is_told_to_all(cluster, scenario, messages):
    cluster.start_daemon()
    for worker in start_pair(cluster, SCRIPTED, scenario):
        worker.expect(1, *messages)


def test_a_worker_that_leaves_early_is_not_waited_for(cluster):
    cluster.start_daemon()
    start_pair(cluster, SCRIPTED, "quitter")[0].expect(1, "but rank 1 has left the job")


def test_a_live_worker_that_makes_no_progress_is_named_at_the_timeout(cluster):
    cluster.start_daemon()
    cluster.start_worker(1, 2, SCRIPTED, "stuck")
    cluster.start_worker(0, 2, SCRIPTED, "stuck", HP_TIMEOUT=4).expect(
        1, 'rank 0 is in all-reduce 0 "a"', "has waited 4 s (HP_TIMEOUT) for rank 1"
    )


@pytest.mark.parametrize(
    ("flags", "subject"),
    [
        (["--seed", 1], "the seed: rank 0 has 0, but rank 1 has 1"),
        (["--lr", 0.5], "the optimizer"),
        (["--global-batch", 4], "--global-batch: rank 0 has 8, but rank 1 has 4"),
        (["--seq-len", 8], "--seq-len: rank 0 has 32, but rank 1 has 8"),
        (["--no-shuffle"], "--no-shuffle"),
        (["--data", __file__], "--data"),
    ],
)
def test_workers_with_different_settings_are_refused(cluster, flags, subject):
    cluster.start_daemon()
    workers = [
        cluster.start_worker(0, 2, *cluster.hptrain("--data", TEXT)),
        cluster.start_worker(1, 2, *cluster.hptrain(*flags)),
    ]
    for worker in workers:
        worker.expect(1, f"workers disagree on {subject}")
    assert not cluster.metrics.exists() or cluster.metrics.read_text() == ""


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"HP_WORLD_SIZE": 2}, "needs hpd: set HP_DAEMON"),
        ({"HP_DAEMON": "ipc:///nowhere", "HP_JOB": "j"}, "not HP_WORLD_SIZE"),
        ({"HP_DAEMON": "nonsense", "HP_JOB": "j", "HP_WORLD_SIZE": 1}, 'cannot use "nonsense" as'),
        (
            {"HP_DAEMON": "ipc:///nowhere", "HP_JOB": "j", "HP_WORLD_SIZE": 2, "HP_RANK": 2},
            "HP_RANK is 2",
        ),
        ({"HP_TIMEOUT": "soon"}, "HP_TIMEOUT must be a positive number"),
        ({"HP_ROUTE": "pigeon"}, 'HP_ROUTE is "pigeon"'),
        ({"HP_PORTS": "9-1"}, 'HP_PORTS is "9-1"'),
        ({"HP_KERNELS": "gpu"}, 'HP_KERNELS is "gpu", but this CPU runs only'),
    ],
)
def test_a_bad_environment_is_named(cluster, variables, message):
    cluster.start(SCRIPTED, "unused", **variables).expect(1, message)
