"""hpd's endpoints, its database, and clients that misbehave."""

import contextlib
import random
import signal
import sqlite3
import subprocess
from pathlib import Path

import hpd_pb2 as pb
import pytest
import zmq
from harness import ENDLESS, SCRIPTED, reload, wait_until
from protocol import Connection, form_job


def test_tcp_needs_insecure(cluster):
    cluster.start("hpd", "--listen", "tcp://127.0.0.1:*").expect(2, "pass --insecure")


def test_a_live_daemons_socket_and_database_are_not_taken_over(cluster):
    state = cluster.folder / "state"
    daemon = cluster.start_daemon("--state-dir", state)
    cluster.start("hpd", "--listen", cluster.address).expect(1, "another hpd listens on")
    cluster.start("hpd", "--listen", cluster.address + "2", "--state-dir", state).expect(
        1, "in use by another hpd"
    )
    assert cluster.query("status")[0]["pid"] == daemon.pid


def test_a_file_at_the_sockets_path_is_left_alone(cluster):
    notes = cluster.folder / "notes"
    notes.write_text("mine")
    cluster.start("hpd", "--listen", f"ipc://{notes}").expect(1, "is not a socket")
    assert notes.read_text() == "mine"


def test_a_clean_stop_leaves_no_socket(cluster):
    daemon = cluster.start_daemon()
    daemon.signal(signal.SIGTERM)
    daemon.expect(0)
    assert not list(cluster.folder.glob("hpd.sock*"))


def test_jobs_meshes_and_layouts_survive_a_kill(cluster):
    flags = ["--state-dir", cluster.folder / "state"]
    daemon = cluster.start_daemon(*flags)
    cluster.launch(2, SCRIPTED, "unused", flags=["--job", "old"], HP_DAEMON=cluster.address).expect(
        0
    )
    run = cluster.launch(
        2, *cluster.hptrain(*ENDLESS), flags=["--job", "live"], HP_DAEMON=cluster.address
    )
    cluster.await_step()
    questions = [("layouts", "live"), ("mesh", "live"), ("layouts", "old"), ("workers", "old")]
    before = [cluster.query(*question) for question in questions]
    daemon.signal(signal.SIGKILL)
    daemon.wait()
    cluster.start_daemon(*flags)
    cluster.await_more_steps()
    assert [cluster.query(*question) for question in questions] == before
    assert cluster.query("status")[0]["epoch"] == 2
    assert [(job["name"], job["state"]) for job in cluster.query("jobs")] == [
        ("old", "finished"),
        ("live", "running"),
    ]
    assert run.popen.poll() is None


def write_sql(path, script):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(script)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b"x" * 4096), "not a database"),
        (lambda path: path.write_bytes(b""), "is damaged: it is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4096]), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4096] + bytes(4096)), "is damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes().replace(b"night", b"light")),
            "its checksum",
        ),
        (lambda path: write_sql(path, "DROP TABLE records"), "is damaged: no such table"),
        (lambda path: write_sql(path, "PRAGMA application_id = 1"), "is not a database of hpd's"),
        (lambda path: write_sql(path, "PRAGMA user_version = 99"), "has format version 99"),
    ],
)
def test_a_database_that_cannot_be_used_is_named_and_kept(cluster, spoil, message):
    daemon = cluster.start_daemon("--state-dir", cluster.folder)
    form_job(cluster.address, 1, "night")[0].leave()
    daemon.signal(signal.SIGTERM)
    daemon.wait()
    path = cluster.folder / "registry.db"
    spoil(path)
    before = path.read_bytes()
    cluster.start("hpd", "--listen", cluster.address, "--state-dir", cluster.folder).expect(
        1, str(path), message
    )
    assert path.read_bytes() == before


def test_a_database_that_is_gone_is_not_made_anew_over_its_log(cluster):
    flags = ["--state-dir", cluster.folder]
    daemon = cluster.start_daemon(*flags)
    daemon.signal(signal.SIGKILL)
    daemon.wait()
    assert (cluster.folder / "registry.db").stat().st_mode & 0o077 == 0
    (cluster.folder / "registry.db").unlink()
    cluster.start("hpd", "--listen", cluster.address, *flags).expect(
        1, "missing, but its log is there"
    )
    (cluster.folder / "registry.db-wal").unlink()
    cluster.start_daemon(*flags)
    assert cluster.query("status")[0]["epoch"] == 1


@pytest.mark.parametrize(
    "spoil",
    [Path.unlink, lambda log: log.write_bytes(log.read_bytes().replace(b"night", b"light"))],
)
def test_writes_that_are_lost_with_the_log_are_missed(cluster, spoil):
    flags = ["--state-dir", cluster.folder]
    daemon = cluster.start_daemon(*flags)
    form_job(cluster.address, 1, "night")[0].leave()
    daemon.signal(signal.SIGKILL)
    daemon.wait()
    spoil(cluster.folder / "registry.db-wal")
    before = {path: path.read_bytes() for path in cluster.folder.glob("registry.db*")}
    cluster.start("hpd", "--listen", cluster.address, *flags).expect(1, "it lacks the last")
    assert before == {path: path.read_bytes() for path in before}


def test_a_full_disk_stops_hpd_and_loses_nothing_that_it_acknowledged(cluster):
    disk = cluster.folder / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", disk]).returncode != 0:
        pytest.skip("it needs the right to mount")
    try:
        daemon = cluster.start_daemon("--state-dir", disk)
        client = Connection(cluster.address, rcvtimeo=100)
        mesh = pb.Mesh(name="main", axes=[pb.Axis(name="dp", size=1)])
        acknowledged = []
        while daemon.popen.poll() is None:
            name = f"job{len(acknowledged)}"
            with contextlib.suppress(zmq.Again):
                if client.ask(declare=pb.Declare(job=name, mesh=mesh)).HasField("done"):
                    acknowledged.append(name)
        client.socket.close()
        daemon.expect(1, f"{disk}/registry.db: the disk is full")
        subprocess.run(["mount", "-o", "remount,size=4m", disk], check=True)
        cluster.start_daemon("--state-dir", disk)
        assert len(acknowledged) > 2
        assert [job["name"] for job in cluster.query("jobs")][: len(acknowledged)] == acknowledged
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_another_protocol_version_is_told_both_numbers(cluster):
    cluster.start_daemon()
    client = Connection(cluster.address)
    client.send(version=7, id=1, query=pb.Query())
    assert "speaks protocol version 7, but hpd 0.1.0 speaks version 1" in client.refusal()


def test_replies_to_a_client_that_stops_reading_all_arrive_in_order(cluster):
    cluster.start_daemon("--lease", 3600)
    members = form_job(cluster.address, 8, "j" * 255)
    slow = Connection(cluster.address, rcvhwm=1, sndhwm=0)
    for number in range(1, 2001):
        slow.send(id=number, query=pb.Query(kind=pb.Query.WORKERS, job="j" * 255))
    slow.send(id=2001, rank_slot=members[0].rank_slot, leave=pb.Leave(error="the last request"))
    wait_until(lambda: cluster.query("jobs")[0]["state"] == "failed")  # others are served meanwhile
    assert [slow.receive()[0].id for _ in range(2000)] == list(range(1, 2001))


def test_damaged_requests_harm_nobody(cluster):
    cluster.start_daemon("--lease", 3600)
    (member,) = form_job(cluster.address, 1)
    layout = pb.Layout(
        name="w", shape=[2, 3], dtype=pb.FLOAT32, mesh="m", placements=[pb.Placement()]
    )
    bodies = [
        {"mesh": pb.Mesh(name="m", axes=[pb.Axis(name="dp", size=1)])},
        {"layouts": pb.Layouts(layouts=[layout])},
        {"join": pb.Join(job="other", world_size=2, token=5, host="h", kernels="k", timeout=1)},
        {"reserve": pb.Reserve(job="third", world_size=3, count=1)},
        {"vote": pb.Vote(generation=member.generation)},
        {"query": pb.Query(kind=pb.Query.LAYOUTS, job="job")},
    ]
    chance = random.Random(1)
    client = Connection(cluster.address, sndhwm=0)
    for _ in range(3000):
        data = bytearray(
            pb.Request(
                version=1, id=1, rank_slot=member.rank_slot, **chance.choice(bodies)
            ).SerializeToString()
        )
        data[chance.randrange(len(data))] = chance.randrange(256)
        client.socket.send_multipart(
            [data[: chance.choice([None, None, 0, 9])]] + [b""] * chance.choice([0, 0, 70])
        )
    client.send(id=2**40, query=pb.Query())
    while client.receive()[0].id != 2**40:
        pass
    cluster.launch(2, SCRIPTED, "unused", HP_DAEMON=cluster.address).expect(0)


def test_a_worker_that_is_refused_for_its_route_leaves_no_job_behind(cluster):
    cluster.start_daemon("--route", "broker")
    cluster.start_worker(0, 2, *cluster.hptrain(), HP_ROUTE="shm").expect(1, "--route broker")
    assert cluster.query("jobs") == []


def test_a_reload_that_finds_a_flag_wrong_by_now_does_not_end_hpd(cluster):
    state = cluster.folder / "above/state"
    state.parent.mkdir()
    daemon = cluster.start_daemon("--state-dir", state)
    state.parent.rename(cluster.folder / "moved")
    assert "keeping the settings" in reload(daemon)
    assert cluster.query("jobs") == []
