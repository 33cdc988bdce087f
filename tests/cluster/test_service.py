"""hpd as a service: its configuration file, what it tells systemd, and its units."""

import os
import re
import shutil
import signal
import socket
import subprocess

import pytest
from harness import BUILD, PATIENCE, ROOT, reload, wait_until
from people import Key

UNITS = ["hpd.service", "hpd-worker@.service"]


def check(cluster, text, *flags):
    path = cluster.folder / "hpd.conf"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return cluster.start("hpd", "--check-config", "--config", path, *flags)


def test_the_shipped_settings_are_valid_and_show_every_flag_with_its_default(cluster):
    text = (ROOT / "deploy/hpd.conf").read_text()
    check(cluster, text).expect(0)
    shown = dict(re.findall(r"^#?([a-z-]+) = (.*)", text, re.MULTILINE))
    flags = dict(
        re.findall(
            r"^  --([a-z-]+) (.*)", cluster.start("hpd", "--help").expect(0).out, re.MULTILINE
        )
    )
    assert flags.keys() - shown.keys() == {
        "config",
        "check-config",
        "transient",
        "insecure",
        "version",
    }
    defaults = {
        name: found[1] for name, help in flags.items() if (found := re.search(r"\((\w+)\)$", help))
    }
    assert len(defaults) > 10
    assert defaults == {name: shown[name] for name in defaults}

    key = Key(cluster, "server")
    shutil.copy(ROOT / "deploy/authorized_keys", cluster.folder)
    enabled = re.sub(r"^#(?=\S+ = )", "", text, flags=re.MULTILINE).replace(
        "/etc/hpd", str(key.path.parent)
    )
    assert "authorizes 0 keys" in check(cluster, enabled).expect(0).out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lease = 5\nleese = 5", 'line 2: there is no setting "leese"'),
        ("\n# hm\nlease = soon", 'line 3: lease takes a number from 0.5 to 3600, not "soon"'),
        ("lease = 5\nlease = 6", "line 2: lease was set on line 1 already"),
        ("lease 5\nmax-jobs = 1", "line 1: write NAME = VALUE"),
        ("max-jobs = 1\n[hpd]", "line 2: write NAME = VALUE"),
        ("state-dir =", "line 1: state-dir needs a value"),
        ('state-dir = "/x"', "without quotes"),
        ("insecure = no", "true or false"),
        ("max-message = 5M", "from 64.0 KiB to 4.0 MiB"),
        ("config = other", "no setting"),
        (f"state-dir = /{'x' * 4096}", "line 1: it is longer than"),
        (
            "lease = 5".encode("utf-16-le"),
            "byte-order mark does; convert it, as with iconv -f UTF-16LE",
        ),
        (
            "lease = 5".encode("utf-16-be"),
            "byte-order mark does; convert it, as with iconv -f UTF-16BE",
        ),
        ("max-jobs = 1\nlease = 5\0", "not text in UTF-8, at line 2"),
        (
            "max-jobs = 1\r\n\rlease = soon ; later",
            'line 3: lease takes a number from 0.5 to 3600, not "soon"',
        ),
        ("listen = tcp://*:7070", "give --server-key and --authorized-keys"),
        ("listen = tcp://*\ninsecure = true", "write tcp://HOST:PORT"),
        ("listen = tcp://localhost:*\ninsecure = true", "must be *, an IP address or an interface"),
        ("state-dir = /no/such/folder", "cannot be made in one"),
        ("admin = alice, bob", "name one user"),
        ("server-key = key", "needed together"),
        ("server-key = key\ninsecure = true", "one or the other"),
        ("http = http://localhost:80", "write PORT or HOST:PORT"),
    ],
)
def test_a_mistake_in_the_settings_is_named(cluster, text, message):
    check(cluster, text).expect(1, "hpd.conf", message)


def test_a_mistake_in_the_authorized_keys_is_named_without_quoting_a_secret(cluster):
    key = Key(cluster, "server")
    authorized = cluster.folder / "authorized"
    for text, message in [
        (key.public, "line 1: write a name, the role"),
        (f"al root {key.public}", "user or admin"),
        (f"al user {key.secret}", "this is a secret key"),
        (f"al user {key.public[:-2]}", "damaged"),
        (
            f"al user {key.public}\n\nbo user {key.public}",
            "line 3: this key is listed already, for al",
        ),
        (f"a\x1bl user {key.public}", "printable"),
    ]:
        authorized.write_text(text)
        run = check(cluster, f"server-key = {key.path}\nauthorized-keys = {authorized}")
        assert key.secret not in run.expect(1, message).err


def test_letter_case_matters_in_no_name_switch_or_role(cluster):
    key = Key(cluster, "server")
    authorized = cluster.folder / "authorized"
    authorized.write_text(f"al Admin {key.public}")
    text = f"Server-Key = {key.path}\nauthorized-keys = {authorized}\nINSECURE = "
    assert "authorizes 1 key" in check(cluster, text + "False").expect(0).out
    check(cluster, text + "TRUE").expect(1, "one or the other")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_and_keys_may_have_a_byte_order_mark(cluster, encoding):
    key = Key(cluster, "server")
    key.path.write_text(key.path.read_text(), encoding=encoding)
    authorized = cluster.folder / "authorized"
    authorized.write_text(f"al user {key.public}\r\n", encoding=encoding)
    text = f"server-key = {key.path}\r\nauthorized-keys = {authorized}"
    assert "authorizes 1 key" in check(cluster, text.encode(encoding)).expect(0).out


def test_flags_override_a_file_as_any_editor_saves_it(cluster):
    config = cluster.folder / "hpd.conf"
    lines = [
        f"\ufefflisten = {cluster.address}.unused",
        "  max-jobs=0 # none",
        "\tmax-world-size = 1",
    ]
    config.write_text("\r\n".join(lines), newline="")
    daemon = cluster.start_daemon("--config", config, "--max-jobs", 1)
    cluster.launch(2, "true", HP_DAEMON=cluster.address).expect(1, "(max-world-size)")
    cluster.launch(1, "true", HP_DAEMON=cluster.address).expect(0)
    assert "unused" not in daemon.err
    config.write_text("lease = 3")
    assert "lease has changed, which takes effect only after a restart" in reload(daemon)


class Manager:
    """The socket on which systemd would listen."""

    def __init__(self, cluster):
        self.path = cluster.folder / "notify"
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(str(self.path))
        self.socket.settimeout(PATIENCE)

    def next(self, pattern):
        while not re.match(pattern, note := self.socket.recv(4096).decode()):
            pass
        return note


def test_systemd_hears_of_readiness_life_reloads_and_the_stop(cluster):
    manager = Manager(cluster)
    changes = "READY|RELOADING|STOPPING"
    daemon = cluster.start(
        "hpd", "--listen", cluster.address, NOTIFY_SOCKET=manager.path, WATCHDOG_USEC=400000
    )
    assert manager.next("") == "READY=1"
    assert (cluster.folder / "hpd.sock").is_socket()
    cluster.start("hpctl", "declare", "job", "--mesh", "dp=2", HP_DAEMON=cluster.address).expect(0)
    assert manager.next("STATUS=Live jobs: 1") == "STATUS=Live jobs: 1, workers: 0"
    assert [manager.next("WATCHDOG") for _ in range(2)] == ["WATCHDOG=1"] * 2
    daemon.signal(signal.SIGHUP)
    assert [manager.next(changes) for _ in range(2)] == ["RELOADING=1", "READY=1"]
    daemon.signal(signal.SIGTERM)
    assert manager.next(changes) == "STOPPING=1"
    daemon.expect(0)


def test_an_hpd_that_cannot_start_tells_systemd_why_and_is_never_ready(cluster):
    manager = Manager(cluster)
    cluster.start("hpd", "--listen", "ipc:///no/such/folder", NOTIFY_SOCKET=manager.path).expect(1)
    assert manager.next("READY|STATUS").startswith("STATUS=cannot listen on /no/such/folder")


def test_the_journal_gets_priorities_and_one_line_for_each_message(cluster):
    log = cluster.folder / "journal"
    with log.open("wb") as stream:
        status = os.fstat(stream.fileno())
        journal = {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}
        cluster.start("hpd", "--listen", cluster.address, options={"stderr": stream}, **journal)
    wait_until(log.read_text)
    assert log.read_text() == f"<6>listening on {cluster.address}\n"
    cluster.start("hpd", "--config", "a\n<0>b", **journal).expect(1, "hpd: cannot open a?<0>b")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="it needs systemd-analyze")
@pytest.mark.parametrize("unit", UNITS)
def test_a_unit_is_valid_and_exposes_no_more_than_2(tmp_path, unit):
    text = (ROOT / "deploy/systemd" / unit).read_text()
    path = tmp_path / unit.replace("@", "@night")
    path.write_text(
        re.sub(r"^(Exec\w+=)(hpd|hpctl)", rf"\1{BUILD}/bin/\2", text, flags=re.MULTILINE)
    )
    for words in [
        ["verify", "--recursive-errors=no", "--man=no"],
        ["security", "--offline=true", "--threshold=20"],
    ]:
        result = subprocess.run(["systemd-analyze", *words, path], capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, ""), result.stdout
