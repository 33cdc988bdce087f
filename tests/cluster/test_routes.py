"""How a job's route is chosen, forced and fallen back from."""

import os
import signal
import socket
from pathlib import Path

import pytest
from harness import COLLECTIVES, RANDOM, SANITIZED, read_metrics, wait_until
from network import can_make_namespaces
from unruly import SpreadJob, events

CALLS = 30 if SANITIZED else 150
NO_SHARED_MEMORY = ["prlimit", "--fsize=1000000"]


def start_daemon_on(cluster, network, *flags):
    address = f"tcp://{network.address(0)}:7070"
    command = ["hpd", "--listen", address, "--listen", cluster.address, "--insecure", *flags]
    daemon = cluster.start(*network.on(0, *command))
    wait_until(lambda: daemon.err.count("listening") == 2)
    return address


def start_on_hosts(cluster, network, address, hosts, *argv, **variables):
    """The workers beside hpd reach it over its Unix socket."""
    return [
        cluster.start(
            *network.on(host, *argv),
            HP_DAEMON=address if host else cluster.address,
            HP_JOB="job",
            HP_RANK=rank,
            HP_WORLD_SIZE=len(hosts),
            HP_HOST=f"host{host}",
            **variables,
        )
        for rank, host in enumerate(hosts)
    ]


def test_workers_of_one_host_share_memory_and_open_no_port(cluster):
    cluster.start_daemon()
    cluster.launch(3, RANDOM, 0, 5, flags=["--job", "job"], HP_DAEMON=cluster.address).expect(0)
    assert cluster.query("jobs")[0]["route"] == "shm"
    assert [worker["endpoint"] for worker in cluster.query("workers", "job")] == [None] * 3


@pytest.mark.parametrize(
    ("hosts", "route"),
    [([0, 1, 2], "auto"), ([0, 0, 1, 1, 1, 2, 0, 2], "auto"), ([1, 1, 2, 0], "broker")],
)
def test_random_calls_across_hosts_give_the_reference_result(cluster, network, hosts, route):
    address = start_daemon_on(cluster, network, "--route", route)
    workers = start_on_hosts(
        cluster, network, address, hosts, RANDOM, len(hosts), CALLS, HP_PORTS="7100-7107"
    )
    assert {(worker.expect(0).out, worker.err) for worker in workers} == {
        ("broker\n" if route == "broker" else "direct\n", "")
    }
    for worker, host in zip(cluster.query("workers", "job"), hosts, strict=True):
        assert route == "broker" or worker["endpoint"].startswith(
            f"tcp://{network.address(host)}:710"
        )


def test_training_across_hosts_gives_the_bits_of_one_process(cluster, network):
    cluster.model(n_embd=128)
    command = cluster.hptrain("--steps", 3, "--global-batch", 22)
    cluster.start(*command).expect(0)
    alone = read_metrics(cluster.metrics)[-1]["weights_hash"]
    for worker in start_on_hosts(
        cluster, network, start_daemon_on(cluster, network), [0, 0, 1, 1, 1], *command
    ):
        worker.expect(0)
    assert read_metrics(cluster.metrics)[-1]["weights_hash"] == alone


def test_with_two_levels_a_host_sends_the_data_once_and_not_once_for_each_worker(cluster, network):
    address = start_daemon_on(cluster, network)
    size = 8 << 20
    for worker in start_on_hosts(
        cluster,
        network,
        address,
        [1, 1, 1, 1, 2, 2, 2, 2],
        "hpbench",
        "allreduce",
        "--rounds",
        "1",
        str(size),
    ):
        worker.expect(0)
    assert size < network.bytes_sent(1) < 1.15 * size


def test_peers_that_cannot_reach_each_other_fall_back_to_the_broker_with_one_warning(
    cluster, network
):
    network.ip(1, f"route add blackhole {network.address(2)}")
    workers = start_on_hosts(
        cluster,
        network,
        start_daemon_on(cluster, network),
        [1, 1, 2],
        RANDOM,
        3,
        CALLS,
        HP_TIMEOUT=6,
    )
    assert {worker.expect(0).out for worker in workers} == {"broker\n"}
    warnings = "".join(worker.err for worker in workers).splitlines()
    assert len(warnings) == 1
    assert "was not reached at tcp://10.77.0." in warnings[0]
    assert warnings[0].endswith("falling back to the route broker")


def test_a_job_returns_to_direct_links_when_a_partition_ends(cluster, network):
    job = SpreadJob(cluster, network)
    job.await_steps()
    network.isolate([1, 2], True)
    wait_until(lambda: job.describe()["route"] == "broker")
    generation = job.describe()["generation"]
    job.await_steps(300)  # for longer than links that worked would be on probation
    assert job.describe()["generation"] == generation
    network.isolate([1, 2], False)
    wait_until(lambda: "the workers reach each other directly again" in job.workers[0].err)
    job.finish(*job.workers)
    assert job.describe()["route"] == "direct"
    assert [event["steps_lost"] for event in events(cluster, "relinked")] == [0]


def test_a_link_that_goes_silent_fails_the_call_at_its_deadline(cluster, network):
    workers = start_on_hosts(
        cluster,
        network,
        start_daemon_on(cluster, network),
        [1, 2],
        COLLECTIVES,
        "endless",
        HP_TIMEOUT=3,
    )
    wait_until(lambda: all(worker.out for worker in workers))
    network.ip(1, f"route add blackhole {network.address(2)}")
    for worker in workers:
        worker.expect(1, "is in all-reduce", "has waited 3 s (HP_TIMEOUT) for")


def test_an_interface_can_be_named_and_an_unknown_one_is_refused(cluster, network):
    address = start_daemon_on(cluster, network, "--route", "direct")
    for worker in start_on_hosts(
        cluster, network, address, [1, 1], RANDOM, 0, 5, HP_INTERFACE="docker0"
    ):
        worker.expect(0)
    assert cluster.query("workers", "job")[0]["endpoint"].startswith("tcp://172.17.0.1:")
    start_on_hosts(cluster, network, address, [1, 1], RANDOM, 0, 5, HP_INTERFACE="ib0")[0].expect(
        1, 'HP_INTERFACE is "ib0"', "eth0 (10.77.0.2)"
    )


def test_one_host_name_in_two_namespaces_does_not_share_memory(cluster, network):
    address = start_daemon_on(cluster, network)
    workers = [
        cluster.start(
            *network.on(rank + 1, RANDOM, 0, 20), HP_DAEMON=address, HP_JOB="job", HP_WORLD_SIZE=2
        )
        for rank in range(2)
    ]
    assert [worker.expect(0).out for worker in workers] == ["direct\n"] * 2


def test_a_worker_without_shared_memory_makes_its_host_fall_back_with_one_warning(cluster):
    cluster.start_daemon()
    workers = [
        cluster.start_worker(rank, 3, *(NO_SHARED_MEMORY if rank == 2 else []), RANDOM, 4, CALLS)
        for rank in range(3)
    ]
    assert {worker.expect(0).out for worker in workers} == {"direct\n"}
    (warning,) = "".join(worker.err for worker in workers).splitlines()
    assert "rank 2 has no shared memory: its limits on file size" in warning


def test_shm_that_is_asked_for_and_cannot_be_had_says_why(cluster):
    cluster.launch(2, *NO_SHARED_MEMORY, RANDOM, 0, 5, flags=["--route", "shm"]).expect(
        1, "the route shm was asked for, but rank", "has no shared memory"
    )
    cluster.start_daemon("--route", "shm")
    for worker in [cluster.start_worker(rank, 2, RANDOM, 0, 5, HP_HOST=rank) for rank in range(2)]:
        worker.expect(1, "rank 0 on 0 and rank 1 on 1 are not on one host")


def test_ports_that_are_all_taken_mean_the_broker(cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = cluster.launch(
            2, RANDOM, 0, 20, flags=["--route", "direct"], HP_PORTS=taken.getsockname()[1]
        )
        run.expect(0, "(HP_PORTS): Address already in use; falling back to the route broker")


@pytest.mark.parametrize(("files", "route"), [(73, "broker"), (74, "direct")])
def test_too_few_open_files_mean_the_broker(cluster, files, route):
    command = ["prlimit", f"--nofile={files}", RANDOM, 0, 20]
    run = cluster.launch(2, *command, flags=["--route", "direct"]).expect(0)
    assert run.out.count(route) == 2
    assert ("needs 74 open files for its links" in run.err) == (route == "broker")


def test_routes_that_contradict_each_other_are_refused(cluster):
    cluster.start_daemon()
    cluster.start_worker(0, 2, RANDOM, 0, 5, HP_ROUTE="shm")
    wait_until(lambda: cluster.query("jobs"))
    cluster.start_worker(1, 2, RANDOM, 0, 5, HP_ROUTE="broker").expect(
        1, "asks for the route broker, but another of job job asked for shm"
    )
    cluster.start_daemon("--route", "broker", address=cluster.address + "2")
    cluster.start_worker(0, 2, RANDOM, 0, 5, HP_ROUTE="shm").expect(
        1, "hpd was started with --route broker"
    )


def list_shared_memory(process):
    """Lists all that a process maps or holds open. All but a memfd would outlast the process."""
    folder = Path(f"/proc/{process.pid}")
    mappings = [line.split() for line in (folder / "maps").read_text().splitlines()]
    found = [(words[1], words[5]) for words in mappings if len(words) > 5]
    found += [("open", os.path.realpath(descriptor)) for descriptor in (folder / "fd").iterdir()]
    kinds = ("/memfd:", "/dev/shm/", "/SYSV")
    return sorted((use, name.split()[0]) for use, name in found if name.startswith(kinds))


def start_exchanging(cluster, *wrapper, job):
    workers = [
        cluster.start_worker(rank, 2, *wrapper, COLLECTIVES, "endless", job=job)
        for rank in range(2)
    ]
    wait_until(lambda: all(worker.out for worker in workers))
    return workers


def kill_all(processes):
    for process in processes:
        process.signal(signal.SIGKILL)
        process.wait()


def test_the_only_shared_memory_is_a_memfd_that_hpd_does_not_hold(cluster):
    daemon = cluster.start_daemon()
    workers = start_exchanging(cluster, job="job")
    for worker in workers:
        assert list_shared_memory(worker) == [
            (use, "/memfd:hp-segment") for use in ["open", "r--s", "rw-s"]
        ]
    kill_all(workers)
    assert list_shared_memory(daemon) == []


def test_five_rounds_of_sigkill_leave_no_shared_memory_behind(cluster):
    """Other programs come and go in /dev/shm, so ours get a folder of their own in its place."""
    if not can_make_namespaces():
        pytest.skip("it needs the right to make mount namespaces")
    folder = cluster.folder / "shm"
    folder.mkdir()
    apart = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /dev/shm && exec "$@"', folder]
    daemon = cluster.start(*apart, "hpd", "--listen", cluster.address)
    wait_until(lambda: "listening" in daemon.err)
    for round_number in range(5):
        kill_all(start_exchanging(cluster, *apart, job=round_number))
    assert [job["route"] for job in cluster.query("jobs")] == ["shm"] * 5
    assert list_shared_memory(daemon) == []
    assert list(folder.iterdir()) == []
