"""A collective that cannot end is explained to every rank, and `hpctl why` shows who waits."""

import signal

import pytest
from harness import COLLECTIVES, ROUTES, wait_until

SUM = "all-reduce 0 (sum of 4 float32)"


def start(cluster, scenario, route, count=3, lease=3600, **variables):
    cluster.start_daemon("--route", route, "--lease", lease)
    return [
        cluster.start_worker(rank, count, COLLECTIVES, scenario, **variables)
        for rank in range(count)
    ]


def await_ready(workers, times=1):
    wait_until(lambda: all(worker.out.count("ready") >= times for worker in workers))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("scenario", "messages"),
    [
        ("sizes", [f"is in {SUM}", "rank 1 is in all-reduce 0 (sum of 8 float32)"]),
        ("kinds", [f"is in {SUM}", "rank 1 is in barrier 0"]),
        ("dtypes", [f"is in {SUM}", "rank 1 is in all-reduce 0 (sum of 4 int32)"]),
        ("labels", ['is in all-reduce 0 "weight"', 'rank 1 is in all-reduce 0 "bias"']),
        ("ops", [f"is in {SUM}", "rank 1 is in all-reduce 0 (max of 4 float32)"]),
        ("roots", ["float32 from member 0)", "rank 1 is in broadcast 0 (4 float32 from member 1)"]),
        ("parts", ["rank 1 is in all-gather 0 (3 float32 in parts whose sizes have hash"]),
        ("pair_counts", ["sends 1 elements to rank 1, but rank 1 is in it and expects 2"]),
        ("groups", ["rank 0 is in barrier 0, but rank 1 is in barrier 0 in group 1"]),
        ("orders", ["lists the members of group pair in another order"]),
        (
            "all_send",
            [
                "rank 0 is in send 0 to rank 1 (4 float32), but rank 1 is in send 0 to rank 2",
                "each waits for the next",
            ],
        ),
        ("abandon", ["rank 1: gave up"]),
        ("masked", ["the input is NULL"]),
        ("layouts", ['[3, 3] from ("x", None) to', '[3, 3] from (None, "x") to']),
        ("long_labels", ['0" (cut, with hash ']),
    ],
)
def test_calls_that_do_not_fit_together_are_named_to_every_rank(cluster, route, scenario, messages):
    for worker in start(cluster, scenario, route):
        worker.expect(1, *messages)


@pytest.mark.parametrize("route", ROUTES)
def test_a_rank_that_has_left_is_not_waited_for(cluster, route):
    start(cluster, "quitter", route)[0].expect(1, "is in barrier 0, but rank 1 has left the job")


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("how", "lease", "message"),
    [(signal.SIGKILL, 3600, "died or lost"), (signal.SIGSTOP, 2, "was silent")],
)
def test_a_dead_peer_fails_the_call_at_once_and_a_silent_one_with_its_lease(
    cluster, route, how, lease, message
):
    workers = start(cluster, "endless", route, lease=lease)
    await_ready(workers)
    workers[1].signal(how)
    for worker in (workers[0], workers[2]):
        worker.expect(1, f"rank 1 (pid {workers[1].pid}", message)


@pytest.mark.parametrize("route", ROUTES)
def test_a_live_peer_that_never_comes_is_named_at_the_deadline(cluster, route):
    workers = start(cluster, "late", route, count=2, HP_TIMEOUT=3)
    workers[0].expect(1, 'rank 0 is in all-reduce 1 "loss"', "waited 3 s (HP_TIMEOUT) for rank 1")


@pytest.mark.parametrize("route", ROUTES)
def test_why_tells_who_waits_for_whom_and_then_who_was_the_straggler(cluster, route):
    workers = start(cluster, "late", route)
    await_ready(workers)

    def waits_of_half_a_second():
        ranks = cluster.query("why", "job")
        waits = [[wait for wait in rank["waits"] if wait["seconds"] > 0.5] for rank in ranks]
        return waits if waits[0] and waits[2] else None

    first, late, last = wait_until(waits_of_half_a_second)
    assert late == []
    for (wait,) in (first, last):
        assert (wait["call"], wait["waits_for"]) == ('all-reduce 1 "loss" (sum of 4 float32)', [1])
        assert [rank["straggler"] for rank in cluster.query("why", "job")] == [0, 1, 0]
    workers[1].signal(signal.SIGUSR1)
    await_ready(workers, 2)

    wait_until(lambda: [rank["straggler"] for rank in cluster.query("why", "job")] == [0, 1, 0])

    def table():
        return cluster.start("hpctl", "why", "job", "--daemon", cluster.address).expect(0).out

    rows = wait_until(lambda: (text := table()).count("all-reduce 2") == 2 and text).splitlines()
    assert "rank 1" in rows[1]
    assert "computing" in rows[2]
    assert "the straggler" in rows[2]
    workers[1].signal(signal.SIGUSR1)
    assert [worker.wait() for worker in workers] == [0, 0, 0]


def test_a_wait_in_the_background_is_no_delay(cluster):
    await_ready(start(cluster, "patient", "shm", count=2))
    wait_until(lambda: "send 0" in str(cluster.query("why", "job")[0]["waits"]))
    assert cluster.query("why", "job")[1]["delay_caused"] < 1.5


def test_why_names_those_who_have_not_joined(cluster):
    cluster.start_daemon()
    cluster.start_worker(1, 3, COLLECTIVES, "late")
    wait_until(lambda: cluster.query("jobs"))
    (wait,) = cluster.query("why", "job")[1]["waits"]
    assert (wait["call"], wait["waits_for"]) == ("joining", [0, 2])
