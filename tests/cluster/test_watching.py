"""What operators see: rates and times, hpctl top and doctor, and the HTTP server."""

import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess

import hpd_pb2 as pb
import pytest
from harness import ENDLESS, PATIENCE, ROOT, fetch, read_metrics, wait_until
from people import Key, Site
from protocol import form_job

AWKWARD = 'a"b\\c} <i>é'
PROMTOOL = shutil.which("promtool", path=f"{ROOT}/build/tools:{os.environ['PATH']}")


def take_step(members, number, wait_seconds=(0, 0)):
    for member, waited in zip(members, wait_seconds, strict=True):
        vote = pb.Vote(
            generation=member.generation,
            steps_done=number - 1,
            number=number,
            loss=number,
            targets=10,
        )
        vote.compute_seconds, vote.wait_seconds = 100 - waited, waited
        member.control.send(id=number + 1, rank_slot=member.rank_slot, vote=vote)
    assert all(member.control.receive()[0].decision.steps_done == number for member in members)


def read_samples(text):
    lines = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    return {name: float(value) for name, value in lines}


def test_metrics_have_each_ranks_time_and_keep_names_as_text(cluster):
    page = cluster.start_daemon_with_page("--lease", 3600)
    assert page.startswith("http://127.0.0.1:")
    members = form_job(cluster.address, 2, AWKWARD)
    for number in [1, 2, 3]:
        take_step(members, number, (10, 70))
    cluster.start("hpctl", "declare", "later", "--mesh", "dp=3", HP_DAEMON=cluster.address).expect(
        0
    )
    _, text = fetch(f"{page}/metrics")
    samples = read_samples(text)
    labels = f'name="a\\"b\\\\c}} <i>é",owner="{cluster.query("status")[0]["user"]}"'
    assert [samples[name] for name in ["hpd_jobs", "hpd_workers", "hpd_steps_total"]] == [2, 2, 3]
    assert samples['hpd_events_total{kind="started"}'] == 1
    assert samples[f"hpd_job_loss{{{labels}}}"] == 3
    assert samples[f"hpd_job_wait_ratio{{{labels}}}"] == pytest.approx(0.4, abs=0.02)
    assert samples[f'hpd_rank_seconds_total{{{labels},rank="0",activity="compute"}}'] == 270
    assert samples[f'hpd_rank_seconds_total{{{labels},rank="1",activity="wait"}}'] == pytest.approx(
        210, abs=10
    )
    if not PROMTOOL:
        pytest.skip("its last check needs promtool")
    checked = subprocess.run(
        [PROMTOOL, "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_a_long_curve_is_thinned_and_keeps_its_means(cluster):
    page = cluster.start_daemon_with_page("--lease", 3600)
    members = form_job(cluster.address, 2)
    for number in range(1, 602):
        take_step(members, number)
    curve = json.loads(fetch(f"{page}/api/jobs/{members[0].rank_slot.job}")[1])["curve"]
    expected = [(step, step - 1.5) for step in range(4, 601, 4)] + [(601, 601)]
    assert [(sample["step"], sample["loss"]) for sample in curve] == expected


def test_the_workers_times_and_rate_agree_with_their_metrics(cluster):
    page = cluster.start_daemon_with_page()
    # Rank 0 has two of the three micro-batches.
    command = cluster.hptrain("--steps", 30, "--global-batch", 24, "--micro-batch", 8)
    cluster.launch(2, *command, flags=["--job", "job"], HP_DAEMON=cluster.address).expect(0)
    steps = read_metrics(cluster.metrics)[:-1]
    details = json.loads(fetch(f"{page}/api/jobs/{cluster.query('jobs')[0]['id']}")[1])
    assert [sample["loss"] for sample in details["curve"]] == pytest.approx(
        [line["loss"] for line in steps]
    )
    leader = details["workers"][0]
    total = sum(line["step_ms"] for line in steps) / 1000
    assert (
        0
        < leader["compute_seconds"]
        < leader["compute_seconds"] + leader["wait_seconds"]
        <= total * 1.001
    )
    assert all(sample["targets_per_second"] > 0 for sample in details["curve"])


def test_http_only_reads_and_a_stalled_visitor_holds_nobody_up(cluster):
    page = cluster.start_daemon_with_page()
    place = ("127.0.0.1", int(page.rsplit(":", 1)[1]))
    with socket.create_connection(place) as stalled:
        stalled.sendall(b"GET /metrics HTTP/1.1\r\nHo")
        assert fetch(f"{page}/healthz") == (200, "ok\n")
    for path in ["/../hpd.conf", "/api/jobs/0", "/api/jobs/x", "/api/jobs/" + "9" * 30]:
        assert fetch(page + path)[0] == 404
    with socket.create_connection(place, timeout=PATIENCE) as writer:
        writer.sendall(b"POST /api/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\nx")
        assert writer.recv(12) == b"HTTP/1.1 405"
    cluster.start("hpd", "--listen", cluster.address + "2", "--http", place[1]).expect(
        1, "Address already in use"
    )


def test_a_visitor_from_another_host_sees_jobs_only_if_they_are_public(cluster, network):
    for port, flags, count in [(7071, [], 0), (7072, ["--http-public"], 1)]:
        address = f"{cluster.address}{port}"
        daemon = cluster.start(
            *network.on(0, "hpd", "--listen", address, "--http", f"*:{port}", *flags)
        )
        wait_until(lambda: "listening" in daemon.err)  # noqa: B023
        cluster.start("hpctl", "declare", "job", "--mesh", "dp=2", HP_DAEMON=address).expect(0)
        request = r"printf 'GET /api/jobs HTTP/1.0\r\nHost: localhost\r\n\r\n'"
        script = f"exec 3<>/dev/tcp/{network.address(0)}/{port}; {request} >&3; tail -n 1 <&3"
        seen = json.loads(cluster.start(*network.on(1, "bash", "-c", script)).expect(0).out)
        assert (seen["daemon"]["jobs"], len(seen["jobs"])) == (1, count)


def test_top_shows_jobs_and_ranks(cluster):
    cluster.start_daemon("--lease", 3600)
    members = form_job(cluster.address, 2, AWKWARD)
    take_step(members, 1, (10, 70))
    every = cluster.start("hpctl", "top", HP_DAEMON=cluster.address).expect(0).out
    assert re.search(
        rf"{re.escape(AWKWARD)} +\S+ +running +2/2 +1 +1.0000 +100000 ms +0 +4\d%", every
    )
    one = cluster.start("hpctl", "top", AWKWARD, HP_DAEMON=cluster.address).expect(0).out
    assert re.findall(r"^(\d) +h +(\S+) ms .* ([#.]{20})$", one, re.MULTILINE) == [
        ("0", "90000.0", "#" * 18 + ".."),
        ("1", "30000.0", "#" * 6 + "." * 14),
    ]
    assert "started on 2 of 2 workers" in one
    assert "\x1b" not in every + one
    cluster.start("hpctl", "top", "other", HP_DAEMON=cluster.address).expect(1, "no job named")


def test_top_follows_a_job_on_a_terminal_and_lets_no_user_command_it(cluster):
    def read_until(text):
        seen = b""
        while text not in seen:
            seen += os.read(screen, 65536)
        return seen

    cluster.start_daemon("--lease", 3600)
    members = form_job(cluster.address, 2)
    screen, terminal = pty.openpty()
    cluster.start(
        "hpctl",
        "top",
        "job",
        "--interval",
        0.1,
        options={"stdout": terminal},
        HP_DAEMON=cluster.address,
    )
    os.close(terminal)
    assert read_until(b"running").startswith(b"\x1b[H")
    members[0].control.send(
        id=2, rank_slot=members[0].rank_slot, leave=pb.Leave(error="\x1b]0;title\x07\u009b")
    )
    assert b"\x1b]" not in read_until(b"?]0;title???")
    os.close(screen)


def findings(run):
    return [re.split(r"  +", line, maxsplit=2) for line in run.out.splitlines()]


def test_doctor_finds_a_sound_host_sound(cluster):
    site = Site(cluster)
    site.start(
        "alice",
        "hpctl",
        "run",
        "-n",
        2,
        "--job",
        "job",
        "--route",
        "direct",
        *cluster.hptrain(*ENDLESS),
    )
    cluster.await_step()
    found = findings(site.start("alice", "hpctl", "doctor", "job", HP_THREADS=1).expect(0))
    devices = ["device"] * max(sum(topic == "device" for _, topic, _ in found), 1)
    topics = ["keys", "daemon", "BLAS", "threads", *devices, "shared memory", "peers", "peers"]
    assert [(mark, topic) for mark, topic, _ in found] == [("ok", topic) for topic in topics]
    assert "knows you as alice" in found[1][2]
    assert cluster.query("workers", "job")[0]["kernels"] in found[2][2]
    assert "reaches all 2" in found[-1][2]


def test_doctor_gives_each_trouble_its_remedy(cluster):
    site = Site(cluster)
    stranger = Key(cluster, "stranger")
    troubles = {"HP_KEY": stranger.path, "HP_THREADS": os.cpu_count() + 1, "HP_INTERFACE": "none"}
    if os.uname().machine == "x86_64":
        troubles["OPENBLAS_CORETYPE"] = "Prescott"
    run = site.start("alice", "prlimit", "--fsize=1000000", "hpctl", "doctor", **troubles).expect(1)
    remedies = {topic: text for mark, topic, text in findings(run) if mark != "ok"}
    assert f"authorize {stranger.public}" in remedies["daemon"]
    assert "OPENBLAS_CORETYPE" not in troubles or "OPENBLAS_CORETYPE=Haswell" in remedies["BLAS"]
    assert "lower or unset it" in remedies["threads"]
    assert "ulimit -f" in remedies["shared memory"]
    assert "name one of those" in remedies["peers"]


def test_doctor_names_the_peer_that_cannot_be_reached(cluster, network):
    site = Site(cluster, prefix=network.on(0), address=f"tcp://{network.address(0)}:7070")
    for rank in range(2):
        place = {"HP_JOB": "job", "HP_RANK": rank, "HP_WORLD_SIZE": 2}
        worker = site.start("alice", *network.on(rank, *cluster.hptrain(*ENDLESS)), **place)
    cluster.await_step()
    network.isolate([1, 2], True)
    run = site.start("alice", *network.on(2, "hpctl", "doctor", "job")).expect(1)
    [problem] = [text for mark, _, text in findings(run) if mark == "PROBLEM"]
    assert re.match(
        rf"rank 1 on \S+ cannot be reached at tcp://{network.address(1)}:.*HP_PORTS", problem
    )
    worker.signal(signal.SIGTERM)
