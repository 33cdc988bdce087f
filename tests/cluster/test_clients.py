"""hpd and hpctl against other software: HTTP clients, ZeroMQ sockets and terminals."""

import fcntl
import json
import math
import os
import pty
import re
import select
import signal
import socket
import struct
import termios
import unicodedata

import hpd_pb2 as pb
import pytest
import zmq
from harness import PATIENCE, fetch, wait_until
from protocol import Connection, form_job


def request(page, target, host):
    """The status and the body."""
    with socket.create_connection(("127.0.0.1", page.rsplit(":", 1)[1]), PATIENCE) as server:
        server.sendall(f"GET {target} HTTP/1.0\r\nHost: {host}\r\n\r\n".encode())
        head, body = server.makefile("rb").read().decode().split("\r\n\r\n")
    return int(head.split()[1]), body


def take_step(members, loss):
    for member in members:
        vote = pb.Vote(generation=member.generation, number=1, loss=loss, targets=123_456)
        vote.compute_seconds = 0.5
        member.control.send(id=2, rank_slot=member.rank_slot, vote=vote)
    assert all(member.control.receive()[0].decision.steps_done == 1 for member in members)


def test_a_request_names_its_host_in_any_way_that_http_allows(cluster):
    page = cluster.start_daemon_with_page()
    cluster.start("hpctl", "declare", "job", "--mesh", "dp=2", HP_DAEMON=cluster.address).expect(0)
    for target, host, is_known in [
        ("/api/jobs", "LOCALHOST:7071", True),
        ("/api/jobs", "LocalHost.", True),
        ("/api/jobs", "localhost ", True),
        ("/api/jobs", "[0:0:0:0:0:0:0:1]:7071", True),
        ("/api/jobs", "localhost.example", False),
        ("http://localhost:7071/api/jobs?x=1", "localhost:7071", True),
        ("HTTP://LOCALHOST/api/jobs", "other.example", True),
        ("http://other.example/api/jobs", "localhost", False),
    ]:
        status, body = request(page, target, host)
        assert (status, len(json.loads(body)["jobs"])) == (200, is_known), (target, host)


def test_an_absolute_url_without_a_path_gets_the_page(cluster):
    page = cluster.start_daemon_with_page()
    assert request(page, page, "localhost") == fetch(f"{page}/")


@pytest.mark.parametrize(("loss", "text"), [(math.inf, "+Inf"), (-math.inf, "-Inf")])
def test_metrics_spell_an_infinite_loss_as_prometheus_does(cluster, loss, text):
    page = cluster.start_daemon_with_page("--lease", 3600)
    members = form_job(cluster.address, 1)
    take_step(members, loss)
    assert re.findall(r"\nhpd_job_loss\{.*\} (.*)", fetch(f"{page}/metrics")[1]) == [text]
    assert fetch(f"{page}/api/jobs/{members[0].rank_slot.job}")[0] == 200


def test_a_client_that_reconnects_with_its_routing_id_is_answered_and_harms_no_job(cluster):
    page = cluster.start_daemon_with_page("--lease", 3600)
    members = form_job(cluster.address, 1)
    for _ in range(3):
        client = Connection(cluster.address, routing_id=b"worker-0")
        assert "leave ZMQ_ROUTING_ID unset" in client.ask(query=pb.Query()).refusal.reason
        client.socket.close()
        wait_until(lambda: "\nhpd_connections 2\n" in fetch(f"{page}/metrics")[1])
    take_step(members, 1)


def test_a_socket_that_reconnects_by_itself_gets_an_id_anew_and_is_served(cluster):
    daemon = cluster.start_daemon()
    client = Connection(cluster.address, immediate=1)
    assert client.ask(query=pb.Query()).report.daemon.pid == daemon.pid
    daemon.signal(signal.SIGKILL)
    daemon.wait()
    wait_until(lambda: not client.socket.poll(0, zmq.POLLOUT))
    daemon = cluster.start_daemon()
    assert client.ask(query=pb.Query()).report.daemon.pid == daemon.pid


class Terminal:
    """`hpctl top` on a pseudo-terminal."""

    def __init__(self, cluster, columns, *words):
        self.screen, self.device = pty.openpty()
        fcntl.ioctl(self.device, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        self.usual_mode = termios.tcgetattr(self.device)
        options = {"stdin": self.device, "stdout": self.device}
        self.top = cluster.start("hpctl", "top", *words, options=options, HP_DAEMON=cluster.address)

    def read_frame(self):
        seen = b""
        while b"\x1b[?7h" not in seen:
            assert select.select([self.screen], [], [], PATIENCE)[0]
            seen += os.read(self.screen, 65536)
        frame = seen[: seen.index(b"\x1b[?7h")].decode()
        return re.sub(r"\x1b\[\??\d*\w", "", frame).splitlines()

    def has_usual_mode(self):
        return termios.tcgetattr(self.device) == self.usual_mode


def width_of(line):
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in line)
    return len(line) + wide - sum(bool(unicodedata.combining(each)) for each in line)


@pytest.mark.parametrize("columns", [80, 40, 5])
@pytest.mark.parametrize("name", ["job", "n" * 255, "訓練" * 40, "e\u0301" * 80], ids=range(4))
def test_top_fits_its_terminal(cluster, name, columns):
    cluster.start_daemon("--lease", 3600)
    members = form_job(cluster.address, 2, name)
    take_step(members, 2.5)
    for words in [[], [name]]:
        lines = Terminal(cluster, columns, *words).read_frame()
        assert max(map(width_of, lines)) <= columns
        if columns == 80:
            headings, row = lines[2:4]
            assert row.startswith(name[:2])
            assert row.split()[2:] == ["running", "2/2", "1", "2.5000", "500", "ms", "246912", "0%"]
            assert width_of(row[: row.index("2.5000")]) == headings.index("LOSS")


def test_top_shows_why_a_job_failed_in_80_columns(cluster):
    cluster.start_daemon("--lease", 3600)
    [member] = form_job(cluster.address, 1)
    member.control.ask(rank_slot=member.rank_slot, leave=pb.Leave(error="no tea"))
    lines = Terminal(cluster, 80, "job").read_frame()
    assert "failed" in lines[3]
    assert "no tea" in lines[4]


@pytest.mark.parametrize("ending", ["q", "q while hpd is away", signal.SIGINT, signal.SIGTERM])
def test_top_ends_at_q_or_a_signal_and_leaves_the_terminal_as_it_was(cluster, ending):
    daemon = cluster.start_daemon()
    terminal = Terminal(cluster, 80, "--interval", 0.1 if "away" in str(ending) else 3600)
    terminal.read_frame()
    if "away" in str(ending):
        daemon.signal(signal.SIGSTOP)
    if isinstance(ending, str):
        os.write(terminal.screen, b"xq")
        terminal.top.expect(0)
    else:
        terminal.top.signal(ending)
        terminal.top.expect(-ending)
    assert terminal.has_usual_mode()
