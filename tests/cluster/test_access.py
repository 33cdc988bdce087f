"""Who may use hpd, whose jobs they may touch, and what the others are told."""

import json
import shutil
import signal
import socket
import sys

import hpd_pb2 as pb
import pytest
import zmq
import zmq.utils.monitor
from harness import ENDLESS, PATIENCE, SCRIPTED, read_metrics, reload, wait_until
from people import Key, Site
from protocol import Connection, form_job

WORKER = {"HP_JOB": "job", "HP_WORLD_SIZE": 1}


def test_keygen_makes_a_private_key_and_never_replaces_it(cluster):
    public = cluster.start("hpctl", "keygen").expect(0).out
    path = cluster.folder / "config/hpd/key"
    before = path.read_bytes()
    assert path.stat().st_mode & 0o777 == 0o600
    assert path.with_suffix(".pub").read_text() == public
    cluster.start("hpctl", "keygen").expect(1, "exists, and is left as it is")
    assert path.read_bytes() == before
    assert cluster.start("hpctl", "keygen", "--show").expect(0).out == public


def test_each_wrong_key_gets_its_own_message(cluster):
    site = Site(cluster)
    stranger = Key(cluster, "stranger")
    careless = Key(cluster, "careless")
    careless.path.chmod(0o644)
    cases = [
        (
            {"HP_KEY": stranger.path},
            f"does not accept your key; ask its operator to authorize {stranger.public}",
        ),
        ({"HP_SERVER_KEY": stranger.public_path}, "HP_SERVER_KEY is not its public key"),
        ({"HP_KEY": "", "HP_SERVER_KEY": ""}, "needs keys"),
        ({"HP_SERVER_KEY": ""}, "HP_KEY is set, but not HP_SERVER_KEY"),
        ({"HP_KEY": ""}, "you have no key"),
        ({"HP_KEY": stranger.public_path}, "this is a public key, but a secret one is needed"),
        ({"HP_SERVER_KEY": stranger.path}, "this is a secret key, but a public one is needed"),
        ({"HP_KEY": cluster.folder / "none"}, "none: No such file"),
        ({"HP_KEY": careless.path}, "every user can read this secret"),
        ({"HP_KEY": stranger.secret[:-1]}, "the key is damaged"),
        ({"HP_KEY": f"'{stranger.secret}'"}, "something before the key"),
    ]
    programs = [["hpctl", "status"], [SCRIPTED, "unused"], ["hpctl", "run", "-n", 1, "true"]]
    for changes, message in cases:
        for run in [site.start("alice", *argv, **WORKER | changes) for argv in programs]:
            assert stranger.secret[:-1] not in run.expect(1, message).err
    assert stranger.public in site.daemon.err
    word = f" {site.keys['alice'].secret}\n"
    site.start("alice", SCRIPTED, "unused", HP_KEY=word, **WORKER).expect(0)


def test_keys_shown_to_an_insecure_hpd_are_not_dropped_in_silence(cluster):
    key = Key(cluster, "key")
    cluster.start_daemon("--insecure", address="tcp://127.0.0.1:*")
    variables = {"HP_DAEMON": cluster.address, "HP_KEY": key.path, "HP_SERVER_KEY": key.public_path}
    cluster.start("hpctl", "status", **variables).expect(1, "HP_SERVER_KEY")


def test_nobody_reads_joins_or_stops_anothers_job(cluster):
    site = Site(cluster, "--lease", 3600)
    members = form_job(site.address, 2, "night", **site.socket_options("alice"))
    rank_slot = members[0].rank_slot
    bob = Connection(site.address, **site.socket_options("bob"))
    boss = Connection(site.address, **site.socket_options("boss"))

    for kind in pb.Query.Kind.values():
        for asked in [{}, {"job": "night"}, {"job_id": rank_slot.job}]:
            report = bob.ask(query=pb.Query(kind=kind, **asked)).report
            assert [field.name for field, _ in report.ListFields()] == ["daemon"]

    join = {"world_size": 2, "token": 1, "host": "h", "kernels": "k", "timeout": 1}
    mesh = pb.Mesh(name="m", axes=[pb.Axis(name="dp", size=2)])
    intrusions = [
        {"join": pb.Join(job="night", **join)},
        {"join": pb.Join(job="other", job_id=rank_slot.job, **join)},
        {"rejoin": pb.Rejoin(join=pb.Join(job="night", **join)), "rank_slot": pb.RankSlot(token=1)},
        {"reserve": pb.Reserve(job="night", world_size=2, count=1)},
        {"declare": pb.Declare(job="night", mesh=mesh)},
        {"declare": pb.Declare(job="night")},
        {
            "launcher_report": pb.LauncherReport(
                job_id=rank_slot.job, workers=[pb.Launched(cause="died")]
            )
        },
        {"leave": pb.Leave(error="even with the token"), "rank_slot": rank_slot},
        {"mesh": mesh, "rank_slot": rank_slot},
    ]
    for intruder in [bob, boss]:
        for fields in intrusions:
            assert "belongs to another user" in intruder.ask(**fields).refusal.reason, fields
        offer = pb.Offer(generation=members[0].generation, call=pb.Call())
        assert (
            "does not know this worker"
            in intruder.ask(rank_slot=rank_slot, offer=offer).refusal.reason
        )
    for kind in [pb.Order.PAUSE, pb.Order.RESUME, pb.Order.STOP, pb.Order.DRAIN]:
        assert "no job named" in bob.ask(order=pb.Order(kind=kind, job="night")).refusal.reason

    [job] = json.loads(site.start("boss", "hpctl", "jobs", "--json").expect(0).out)
    assert (job["owner"], job["state"], job["workers"]) == ("alice", "running", 2)
    site.start("bob", "hpctl", "stop", "night").expect(1, "that you may see")
    site.start("boss", "hpctl", "stop", "night").expect(0)
    assert "stopped by the admin boss" in members[0].control.refusal()

    # The name is free again, and each finds their own job under it.
    site.start("bob", SCRIPTED, "unused", HP_JOB="night", HP_WORLD_SIZE=1).expect(0)
    assert "stopped" in site.start("alice", "hpctl", "events", "night").expect(0).out
    assert "stopped" not in site.start("bob", "hpctl", "events", "night").expect(0).out


def test_a_revoked_key_stops_working_on_connections_that_are_open(cluster):
    site = Site(cluster)
    run = site.start(
        "alice", "hpctl", "run", "-n", 2, "--max-restarts", 5, "--", *cluster.hptrain(*ENDLESS)
    )
    cluster.await_step()
    site.authorized.write_text("bob admin oops\n")
    assert "authorized_keys, line 1: this is not a key" in reload(site.daemon)
    cluster.await_more_steps()

    site.authorize(bob="admin")
    reload(site.daemon)
    run.expect(1, "has revoked your key")
    site.start("alice", "hpctl", "status").expect(1, "does not accept your key")
    assert "alice" in site.start("bob", "hpctl", "jobs").expect(0).out


def test_local_users_are_known_by_their_credentials(cluster, users):
    owner, other = users
    flags = ["--state-dir", cluster.folder / "state", "--config", cluster.folder / "hpd.conf"]
    (cluster.folder / "hpd.conf").touch()
    daemon = cluster.start_daemon(*flags)
    owner.start("hpctl", "status").expect(1, "add you to the socket's group")
    (cluster.folder / "hpd.sock").chmod(0o666)
    owner.start("hpctl", "declare", "night", "--mesh", "dp=2").expect(0)

    daemon.signal(signal.SIGKILL)
    daemon.wait()
    daemon = cluster.start_daemon(*flags)
    (cluster.folder / "hpd.sock").chmod(0o666)
    assert [job["owner"] for job in cluster.query("jobs")] == [owner.name]
    assert other.start("hpctl", "jobs", "--json").expect(0).out == "[]\n"
    other.start("hpctl", "run", "-n", 2, "--job", "night", "true").expect(
        1, "belongs to another user"
    )
    other.start("hpctl", "stop", "night").expect(1)

    (cluster.folder / "hpd.conf").write_text(f"admin = {other.name}\n")
    reload(daemon)
    other.start("hpctl", "stop", "night").expect(0)


def test_the_page_shows_a_local_user_only_their_own_jobs(cluster, users):
    def names_seen(user, path, host="localhost"):
        program = f"""if True:
            import http.client
            client = http.client.HTTPConnection("{page.removeprefix("http://")}")
            client.request("GET", "{path}", headers={{"Host": "{host}"}})
            print(client.getresponse().read().decode())"""
        text = user.start(sys.executable, "-I", "-c", program).expect(0).out
        return [each.name for each in users if f"of-{each.name}" in text]

    first, second = users
    page = cluster.start_daemon_with_page("--viewer", second.name)
    (cluster.folder / "hpd.sock").chmod(0o666)
    for user in users:
        user.start("hpctl", "declare", f"of-{user.name}", "--mesh", "dp=2").expect(0)
    for path in ["/api/jobs", "/metrics"]:
        assert names_seen(first, path) == [first.name]
        assert names_seen(second, path) == [first.name, second.name]
        assert names_seen(second, path, host="rebound.example") == []
    seen = [names_seen(first, f"/api/jobs/{job['id']}") for job in cluster.query("jobs")]
    assert seen == [[first.name], []]


def try_link(endpoint, **options):
    """The event with which the handshake ends."""
    with zmq.Context.instance().socket(zmq.PUSH) as pusher:
        for name, value in {"linger": 0, **options}.items():
            setattr(pusher, name, value)
        failed = (
            zmq.EVENT_HANDSHAKE_FAILED_AUTH
            | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
            | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
        )
        with pusher.get_monitor_socket(failed | zmq.EVENT_HANDSHAKE_SUCCEEDED) as monitor:
            monitor.rcvtimeo = 1000 * PATIENCE
            pusher.connect(endpoint)
            event = zmq.utils.monitor.recv_monitor_message(monitor)["event"]
            pusher.disable_monitor()
            return event


def mechanism_at(endpoint):
    """The security mechanism, as the ZMTP greeting of the endpoint names it."""
    host, port = endpoint.removeprefix("tcp://").split(":")
    with socket.create_connection((host, int(port)), timeout=PATIENCE) as caller:
        caller.sendall(b"\xff" + bytes(8) + b"\x7f\x03")
        return caller.makefile("rb").read(32)[12:].rstrip(b"\0").decode()


@pytest.mark.parametrize(("flags", "mechanism"), [([], "CURVE"), (["--trusted-network"], "PLAIN")])
def test_only_members_connect_to_a_workers_links(cluster, flags, mechanism):
    site = Site(cluster, *flags)
    command = ["hpctl", "run", "-n", 2, "--job", "job", "--route", "direct", "--"]
    site.start("alice", *command, *cluster.hptrain(*ENDLESS))
    cluster.await_step()
    report = (
        Connection(cluster.address).ask(query=pb.Query(kind=pb.Query.WORKERS, job="job")).report
    )
    worker = report.workers[0]
    assert mechanism_at(worker.endpoint) == mechanism
    assert try_link(worker.endpoint) != zmq.EVENT_HANDSHAKE_SUCCEEDED
    guess = (
        site.socket_options("bob") | {"curve_serverkey": worker.link_key.encode()}
        if mechanism == "CURVE"
        else {"plain_username": b"worker", "plain_password": b"0" * 16}
    )
    assert try_link(worker.endpoint, **guess) == zmq.EVENT_HANDSHAKE_FAILED_AUTH
    cluster.await_more_steps()
    assert [event["kind"] for event in cluster.query("events", "job")] == ["started"]


@pytest.mark.parametrize("route", ["auto", "broker"])
def test_an_ordinary_user_trains_on_three_hosts_with_keys_and_outlives_one(
    cluster, network, users, route
):
    user = users[0]
    flags = ["--steps", 200]
    user.start(*user.hptrain(*flags), HP_DAEMON="").expect(0)
    expected = read_metrics(user.home / "metrics")[-1]["weights_hash"]
    (user.home / "metrics").unlink()

    site = Site(cluster, prefix=network.on(0), address=f"tcp://{network.address(0)}:7070")
    shutil.chown(site.keys["alice"].path, user.name)
    command = ["hpctl", "run", "-n", 1, "--world-size", 3, "--min-workers", 2]
    command += ["--max-restarts", 0, "--job", "job", "--"]
    runs = [
        site.start(
            "alice",
            *network.on(host, *user.command(*command, *user.hptrain(*flags))),
            HP_HOST=f"host{host}",
            HP_ROUTE=route,
        )
        for host in range(3)
    ]
    wait_until(lambda: read_metrics(user.home / "metrics"))
    cluster.signal_worker("job", 1, signal.SIGKILL)
    assert sorted(run.wait() for run in runs) == [0, 0, 1]  # the third has no worker left
    lines = read_metrics(user.home / "metrics")
    assert (lines[0]["workers"], lines[-2]["workers"]) == (3, 2)
    assert lines[-1]["weights_hash"] == expected
    [job] = cluster.query("jobs")
    assert (job["owner"], job["route"]) == ("alice", route.replace("auto", "direct"))


def test_a_reload_without_the_keys_keeps_them(cluster):
    site = Site(cluster)
    site.daemon.signal(signal.SIGTERM)
    site.daemon.expect(0)
    config = cluster.folder / "hpd.conf"
    keys = f"server-key = {site.keys['server'].path}\nauthorized-keys = {site.authorized}\n"
    config.write_text(keys)
    daemon = cluster.start_daemon("--config", config, address="tcp://127.0.0.1:*")
    site.address = cluster.address
    config.write_text("insecure = true\n")
    assert "doing without keys takes a restart" in reload(daemon)
    site.start("alice", "hpctl", "status").expect(0)
