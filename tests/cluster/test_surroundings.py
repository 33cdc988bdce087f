"""Workers that fork, that have locales of their own, and that reach hpd by roundabout ways."""

import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from harness import ROUTES, read_metrics, wait_until
from people import Key
from unruly import UNRULY, events, expect_undisturbed, make_flag


def list_open_files(pid):
    return {os.readlink(each) for each in Path(f"/proc/{pid}/fd").iterdir()}


@pytest.mark.parametrize("route", ROUTES)
def test_a_workers_death_shows_at_once_though_its_child_lives_on(cluster, route):
    cluster.start_daemon("--lease", 3600)
    run = make_flag(cluster, "run")
    habits = {"HABITS": "1 load step 0", "HOLD": make_flag(cluster, "hold"), "RUN": run}
    survivor, parent = (
        cluster.start_worker(rank, 2, UNRULY, HP_ROUTE=route, HP_MIN_WORKERS=1, **habits)
        for rank in range(2)
    )
    wait_until(lambda: "running" in parent.err)
    child = int(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text())
    endpoint = cluster.query("workers", "job")[1]["endpoint"]
    parent.signal(signal.SIGKILL)
    [loss] = wait_until(lambda: events(cluster, "lost"))
    assert "died or lost its connection" in loss["text"]
    run.unlink()
    expect_undisturbed(cluster, survivor)

    held = list_open_files(child)
    assert not any("memfd" in name for name in held)
    if route == "direct":
        socket.create_server(("127.0.0.1", int(endpoint.rpartition(":")[2]))).close()
    else:
        assert not any("socket" in name for name in held)


@pytest.mark.parametrize("route", ROUTES)
def test_a_child_that_runs_a_program_or_ends_its_context_does_no_harm(cluster, route):
    run = cluster.launch(2, UNRULY, HABITS="1 spawn step 3", HP_ROUTE=route, HP_THREADS=2)
    expect_undisturbed(cluster, run)
    assert run.err == ""


def build_locale(cluster, name):
    subprocess.run(["localedef", "-i", name, "-f", "UTF-8", cluster.folder / name], check=True)
    return {"LOCPATH": cluster.folder, "LC_NUMERIC": name, "LC_ALL": "", "LANG": "C"}


@pytest.mark.parametrize("name", ["de_DE", "ps_AF"])  # the second has a separator of two bytes
def test_a_locale_changes_nothing_that_is_compared_or_stored(cluster, name):
    local = build_locale(cluster, name)
    cluster.start_daemon()
    files = {"FOLDER": cluster.folder / "saved", "METRICS": cluster.metrics}
    for steps, locales in [(4, [local, {}]), (8, [{}, local]), (12, [local, local])]:
        workers = [
            cluster.start_worker(rank, 2, UNRULY, STEPS=steps, **files, **locales[rank])
            for rank in range(2)
        ]
        expect_undisturbed(cluster, *workers)
    lines = [line for line in read_metrics(cluster.metrics) if "loss" in line]
    assert [line["step"] for line in lines] == list(range(1, 13))


def start_clients(cluster, **variables):
    return [
        cluster.start_worker(0, 1, UNRULY, **variables),
        cluster.start("hpctl", "status", HP_DAEMON=cluster.address, **variables),
        cluster.launch(1, UNRULY, HP_DAEMON=cluster.address, **variables),
    ]


def hang_up(tunnel, goes_on):
    tunnel.settimeout(0.05)
    count = 0
    while goes_on(count):
        try:
            tunnel.accept()[0].close()
            count += 1
        except TimeoutError:
            continue


def test_clients_wait_for_hpd_behind_a_listener_that_hangs_up(cluster):
    with socket.create_server(("127.0.0.1", 0)) as tunnel:
        cluster.address = f"tcp://127.0.0.1:{tunnel.getsockname()[1]}"
        clients = start_clients(cluster)
        hang_up(tunnel, lambda count: count < 40 and clients[0].popen.poll() is None)
    cluster.start_daemon("--insecure")
    for client in clients:
        client.expect(0)


def test_clients_that_give_up_on_such_a_listener_name_both_causes(cluster):
    keys = {"HP_KEY": Key(cluster, "own").path, "HP_SERVER_KEY": Key(cluster, "hpd").public_path}
    with socket.create_server(("127.0.0.1", 0)) as tunnel:
        cluster.address = f"tcp://127.0.0.1:{tunnel.getsockname()[1]}"
        started = time.monotonic()
        clients = start_clients(cluster, **keys)
        hang_up(tunnel, lambda _: any(client.popen.poll() is None for client in clients))
    assert time.monotonic() - started > 5
    for client in clients:
        client.expect(1, "HP_SERVER_KEY is not its public key", "hpd is not running behind it")


def with_names(cluster, network, host, *argv):
    """Runs on a host that has a hosts file of its own."""
    names = cluster.folder / "hosts"
    ipv4, ipv6 = network.address(0), network.ipv6_address(0)
    names.write_text(f"{ipv6} six both\n{ipv4} both\n")
    script = 'mount --bind "$0" /etc/hosts && exec "$@"'
    return network.on(host, "unshare", "--mount", "sh", "-c", script, names, *argv)


@pytest.mark.parametrize(
    ("listener", "name", "links"),
    [
        ("*", "six", "tcp://[fd77::"),
        ("*", "[fd77::1]", "tcp://[fd77::"),
        ("*", "both", "tcp://10.77.0."),
        ("10.77.0.1", "both", "tcp://10.77.0."),
        ("[fd77::1]", "both", "tcp://[fd77::"),
    ],
)
def test_hpd_and_peers_are_reached_by_either_kind_of_address(
    cluster, network, listener, name, links
):
    network.add_ipv6()
    flags = ["--listen", f"tcp://{listener}:7070", "--listen", cluster.address, "--insecure"]
    daemon = cluster.start(*network.on(0, "hpd", *flags))
    wait_until(lambda: daemon.err.count("listening") == 2)
    settings = {"HP_DAEMON": f"tcp://{name}:7070", "HP_JOB": "job", "HP_WORLD_SIZE": 3}
    workers = [
        cluster.start(*with_names(cluster, network, host, UNRULY), HP_HOST=host, **settings)
        for host in range(3)
    ]
    expect_undisturbed(cluster, *workers)
    cluster.start(*with_names(cluster, network, 1, "hpctl", "status"), **settings).expect(0)
    assert cluster.query("jobs")[0]["route"] == "direct"
    assert all(each["endpoint"].startswith(links) for each in cluster.query("workers", "job"))


def test_ipv6_loopback_reaches_an_hpd_that_listens_everywhere(cluster, network):
    daemon = cluster.start(*network.on(0, "hpd", "--listen", "tcp://*:7070", "--insecure"))
    wait_until(lambda: "listening" in daemon.err)
    command = ["hpctl", "run", "-n", 2, "--route", "direct", "--daemon", "tcp://[::1]:7070", UNRULY]
    expect_undisturbed(cluster, cluster.start(*network.on(0, *command)))
