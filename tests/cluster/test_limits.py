"""Past a limit a request is refused, and nothing else suffers. What is old is forgotten."""

import contextlib
import json
import signal
import sqlite3

import hpd_pb2 as pb
from harness import ENDLESS, SCRIPTED, reload, wait_until
from people import Site
from protocol import Connection, form_job


def declare(client, name, size):
    """The reason for a refusal, or nothing."""
    mesh = pb.Mesh(name="main", axes=[pb.Axis(name="dp", size=size)])
    return client.ask(declare=pb.Declare(job=name, mesh=mesh)).refusal.reason


def test_jobs_and_workers_past_their_limits_are_refused_until_there_is_room(cluster):
    config = cluster.folder / "hpd.conf"
    config.write_text("max-jobs = 3\nmax-jobs-per-user = 2\nmax-workers = 10\nmax-world-size = 6\n")
    site = Site(cluster, "--config", config)
    alice, bob = (
        Connection(site.address, **site.socket_options(name)) for name in ["alice", "bob"]
    )
    assert "1 to 6 (max-world-size)" in declare(alice, "a", 7)
    assert not declare(alice, "a", 6)
    assert "its jobs have 6 of its 10 (max-workers)" in declare(bob, "b", 5)
    assert not declare(alice, "b", 2)
    assert "alice already has the limit of 2 live jobs" in declare(alice, "c", 1)
    assert not declare(bob, "c", 2)
    site.start("bob", "hpctl", "run", "-n", 1, "true").expect(1, "limit of 3 live jobs (max-jobs)")

    site.start("alice", "hpctl", "stop", "b").expect(0)
    assert not declare(bob, "d", 2)
    config.write_text("max-jobs = 0\n")
    reload(site.daemon)
    assert "(max-jobs)" in declare(bob, "e", 1)
    site.start("bob", "hpctl", "run", "-n", 2, "--job", "d", SCRIPTED, "unused").expect(0)


def test_one_user_leaves_room_for_the_workers_and_the_ended_jobs_of_another(cluster):
    site = Site(cluster, "--max-workers-per-user", 4, "--keep-jobs", 3, "--lease", 3600)
    for name, job in [("alice", "only"), *(("bob", f"sweep{number}") for number in range(5))]:
        form_job(site.address, 1, job, **site.socket_options(name))[0].leave()
    kept = ["only", "sweep3", "sweep4"]
    wait_until(lambda: [job["name"] for job in cluster.query("jobs")] == kept)

    alice, bob = (
        Connection(site.address, **site.socket_options(name)) for name in ["alice", "bob"]
    )
    assert not declare(bob, "a", 3)
    assert "with 3 of 4 (max-workers-per-user)" in declare(bob, "b", 2)
    assert not declare(alice, "b", 4)


def test_a_job_with_too_many_layouts_fails_alone(cluster):
    cluster.start_daemon("--max-layouts", 3, "--lease", 3600)
    [bystander] = form_job(cluster.address, 1, "bystander")
    run = cluster.launch(2, *cluster.hptrain(*ENDLESS), HP_DAEMON=cluster.address)
    run.expect(1, "a job may have 3 layouts (max-layouts)")
    cluster.launch(2, SCRIPTED, "unused", HP_DAEMON=cluster.address).expect(0)
    bystander.leave()
    assert [job["state"] for job in cluster.query("jobs")] == ["finished", "failed", "finished"]


def test_a_message_that_is_too_large_is_refused_and_its_connection_goes_on(cluster):
    cluster.start_daemon("--max-message", "64K")
    client = Connection(cluster.address)
    assert (
        "hpd takes 64.0 KiB (max-message)"
        in client.ask(query=pb.Query(job="x" * 66000)).refusal.reason
    )
    assert client.ask(query=pb.Query(job="x" * 65000)).HasField("report")
    Connection(cluster.address, linger=1000).send(b"x" * (5 << 20))  # ZeroMQ hangs up on this one
    assert client.ask(query=pb.Query()).HasField("report")


def test_a_connection_past_the_limit_is_refused_but_an_admins_is_not(cluster):
    site = Site(cluster, "--max-connections", 2)
    clients = [Connection(site.address, **site.socket_options("alice")) for _ in range(2)]
    assert all(client.ask(query=pb.Query()).HasField("report") for client in clients)
    site.start("bob", "hpctl", "status").expect(1, "(max-connections)")
    site.start("bob", SCRIPTED, "unused", HP_JOB="job", HP_WORLD_SIZE=1).expect(
        1, "(max-connections)"
    )
    site.start("boss", "hpctl", "status").expect(0)
    clients.pop().socket.close()
    wait_until(lambda: site.start("bob", "hpctl", "status").wait() == 0)
    assert clients[0].ask(query=pb.Query()).HasField("report")


def test_a_live_job_comes_back_to_an_hpd_that_allows_too_few_connections(cluster):
    site = Site(cluster, "--state-dir", cluster.folder, "--route", "broker")
    run = site.start("alice", "hpctl", "run", "-n2", "--job=job", "--", *cluster.hptrain(*ENDLESS))
    cluster.await_step()
    site.daemon.signal(signal.SIGKILL)
    site.daemon.wait()
    flags = [site.address if "tcp:" in word else word for word in site.daemon.popen.args]
    cluster.start(*flags, "--max-connections", 1)
    cluster.await_more_steps()
    site.start("bob", "hpctl", "status").expect(1, "(max-connections)")
    site.start("alice", "hpctl", "stop", "job").expect(0)
    run.expect(3)


def test_the_jobs_that_ended_last_are_kept_also_on_the_disk(cluster):
    daemon = cluster.start_daemon("--lease", 3600, "--keep-jobs", 3, "--state-dir", cluster.folder)
    [long] = form_job(cluster.address, 1, "long")
    for number in range(5):
        form_job(cluster.address, 1, f"job{number}")[0].leave()
    long.leave()
    wait_until(lambda: [job["name"] for job in cluster.query("jobs")] == ["long", "job3", "job4"])
    daemon.signal(signal.SIGTERM)
    daemon.wait()
    with contextlib.closing(sqlite3.connect(cluster.folder / "registry.db")) as database:
        assert database.execute("SELECT count(DISTINCT job) FROM records").fetchone() == (3,)


def test_the_oldest_events_are_forgotten_also_on_the_disk(cluster):
    flags = ["--lease", 3600, "--state-dir", cluster.folder]
    daemon = cluster.start_daemon(*flags, "--keep-events", 2)
    [member] = form_job(cluster.address, 1)
    for order in ["pause", "resume"] * 3:
        cluster.start("hpctl", order, "job", HP_DAEMON=cluster.address).expect(0)
    member.leave()
    daemon.signal(signal.SIGKILL)
    daemon.wait()
    cluster.start_daemon(*flags)
    events = cluster.start("hpctl", "events", "job", "--json", HP_DAEMON=cluster.address).expect(0)
    assert [event["kind"] for event in json.loads(events.out)] == ["resumed", "finished"]
