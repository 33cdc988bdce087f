"""Every collective gives the reference result on every route."""

import json
import re
from pathlib import Path

import pytest
from harness import COLLECTIVES, LONG_PATIENCE, RANDOM, ROUTES, SANITIZED, SLOWED

CALLS = 40 if SANITIZED else 250


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("ranks", (2, 3, 5) if SLOWED else range(2, 9))
def test_random_calls_give_the_reference_result(cluster, route, ranks):
    run = cluster.launch(ranks, RANDOM, ranks, CALLS, flags=["--route", route]).expect(0)
    assert run.out.count(route) == ranks


def test_a_job_of_one_makes_every_call_with_or_without_a_daemon(cluster):
    cluster.start(RANDOM, 1, CALLS).expect(0)
    cluster.launch(1, RANDOM, 2, CALLS).expect(0)


@pytest.mark.parametrize(
    ("hosts", "route"), [("aabb", "auto"), ("abaabcb", "auto"), ("aaaab", "direct")]
)
def test_two_levels_give_the_reference_result(cluster, hosts, route):
    cluster.start_daemon("--route", route)
    workers = [
        cluster.start_worker(rank, len(hosts), RANDOM, len(hosts) + 10, CALLS, HP_HOST=host)
        for rank, host in enumerate(hosts)
    ]
    assert {worker.expect(0).out for worker in workers} == {"direct\n"}
    assert cluster.query("jobs")[0]["route"] == ("shm+direct" if route == "auto" else "direct")


def test_the_broker_serves_every_call_within_its_least_memory(cluster):
    cluster.start_daemon("--broker-memory", "1M", "--route", "broker")
    cluster.launch(5, RANDOM, 20, CALLS, HP_DAEMON=cluster.address).expect(0)
    assert cluster.query("jobs")[0]["route"] == "broker"


@pytest.mark.parametrize("route", ROUTES)
def test_groups_and_pairs_do_not_wait_for_each_other(cluster, route):
    run = cluster.launch(3, COLLECTIVES, "interleaved", flags=["--route", route]).expect(0)
    assert sorted(run.out.splitlines()) == ["[0] 3 30 2", "[1] 3 30 0", "[2] 3 30 1"]


@pytest.mark.parametrize("route", ROUTES)
def test_a_probe_sees_a_send_only_from_its_beginning_to_its_receive(cluster, route):
    run = cluster.launch(2, COLLECTIVES, "probing", flags=["--route", route]).expect(0)
    assert run.out == "[0] 0 7 0\n"


@pytest.mark.parametrize(("hosts", "route"), [*(("aaa", r) for r in ROUTES), ("aabb", "auto")])
def test_a_broadcast_does_not_write_to_its_source(cluster, hosts, route):
    cluster.start_daemon("--route", route)
    workers = [
        cluster.start_worker(rank, len(hosts), COLLECTIVES, "read_only", HP_HOST=host)
        for rank, host in enumerate(hosts)
    ]
    assert [worker.wait() for worker in workers] == [0] * len(hosts)


def available_gibibytes():
    return int(re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[1]) >> 20


@pytest.mark.skipif(SANITIZED or available_gibibytes() < 6, reason="it needs 5 GiB of memory")
@pytest.mark.parametrize("route", ROUTES)
def test_a_buffer_over_four_gibibytes_needs_little_more_memory(cluster, route):
    run = cluster.launch(2, COLLECTIVES, "huge", flags=["--route", route])
    assert run.wait(LONG_PATIENCE) == 0, run.err
    assert [int(line.split()[1]) < 64 for line in run.out.splitlines()] == [True, True]


def test_hpbench_times_every_collective(cluster):
    usage = cluster.start("hpbench").expect(2, "name a collective").err
    names = re.findall(r"\w+", usage.split(":")[2].split("(")[0].replace(" and ", " "))
    assert len(names) == 10
    for name in names:
        run = cluster.launch(2, "hpbench", name, "--json", "--rounds", 2, 1024, "64K").expect(0)
        lines = [json.loads(line[line.index("{") :]) for line in run.out.splitlines()]
        assert [line["bytes"] for line in lines if line["median_us"] > 0] == [1024, 65536]
    cluster.start("hpbench", "allreduce", 1023).expect(2, "a whole number of float32 elements")
