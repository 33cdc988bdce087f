"""What the programs assume of the system: limits, descriptors, disks and the clock."""

import re
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import hpd_pb2 as pb
import pytest
import zmq
from harness import BUILD, ENDLESS, read_metrics, wait_until
from protocol import Connection

SHIM = BUILD / "tests/cluster/libsystem_shim.so"
FLOAT64 = BUILD / "tests/cluster/float64_worker"


def in_shell(prelude, redirections, *command):
    return ["bash", "-c", f'{prelude}; exec "$@" {redirections}', "bash", *command]


def limited(limit, *command):
    return in_shell(f"ulimit {limit}", "", *command)


def train(cluster, name, *flags):
    return cluster.hptrain("--steps", 2, "--out", cluster.folder / name, *flags)


def final_hash(cluster):
    return read_metrics(cluster.metrics)[-1]["weights_hash"]


def test_more_threads_than_openblas_has_buffers_give_the_same_bits(cluster):
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("it needs AVX2")
    cluster.environment |= {"LD_PRELOAD": str(SHIM), "SLOW_BUFFERS": "1"}
    few, many = (cluster.start(FLOAT64, HP_THREADS=threads).expect(0) for threads in [2, 256])
    assert "OpenBLAS" not in many.out + many.err
    assert few.out == many.out


def test_float32_training_never_loads_openblas(cluster):
    run = cluster.start(*train(cluster, "out"), LD_DEBUG="files").expect(0)
    assert "libhpclient" in run.err
    assert "openblas" not in run.err


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("limit", ["-v 50000", "-v 100000", "-v 200000", "-v 400000", "-d 100000"])
def test_under_a_limit_on_memory_a_job_runs_or_names_it(cluster, limit, workers):
    del cluster.environment["OPENBLAS_NUM_THREADS"]
    launcher = ["hpctl", "run", "-n", workers, "--"] if workers > 1 else []
    run = cluster.start(*limited(limit, *launcher, *train(cluster, "out")))
    if run.wait() != 0:
        run.expect(1, f"(ulimit {limit.split()[0]}) is")


def test_threads_share_the_one_buffer_that_a_limit_leaves_room_for(cluster):
    del cluster.environment["OPENBLAS_NUM_THREADS"]
    free = cluster.start(FLOAT64).expect(0)
    assert cluster.start(*limited("-v 400000", FLOAT64), HP_THREADS=4).expect(0).out == free.out


def test_a_save_past_the_limit_on_a_files_size_names_it(cluster):
    cluster.start(*limited("-f 20", *train(cluster, "out"))).expect(1, "ulimit -f")


@pytest.mark.parametrize("route", ["shm", "direct"])
def test_a_job_runs_with_256_open_files(cluster, route):
    launcher = ["hpctl", "run", "-n", 2, "--route", route, "--"]
    run = cluster.start(*limited("-n 256", *launcher, *train(cluster, "out"))).expect(0)
    assert "warning" not in run.err


def test_a_launcher_refuses_more_workers_than_it_has_open_files_for(cluster):
    run = cluster.start(*limited("-n 256", "hpctl", "run", "-n", 200, "true"))
    run.expect(1, "(ulimit -n) is 256; raise it to")


@pytest.mark.parametrize("files", [8, 12, 16, 24, 32, 48])
def test_with_few_open_files_each_program_runs_or_names_the_limit(cluster, files):
    limit = f"-n {files}"
    message = f"(ulimit -n) is {files}"
    cluster.start(*limited(limit, "hpd", "--listen", cluster.address)).expect(1, message)
    cluster.start_daemon()
    for run in [
        cluster.start(*limited(limit, "hpctl", "jobs"), HP_DAEMON=cluster.address),
        cluster.start(*limited(limit, "hpctl", "run", "-n", 2, "true")),
        cluster.launch(2, *limited(limit, *train(cluster, "out")), HP_DAEMON=cluster.address),
    ]:
        if run.wait() != 0:
            run.expect(1, "ulimit -n")


def test_an_hpd_that_runs_out_of_open_files_refuses_clients_and_says_why(cluster):
    daemon = cluster.start(*limited("-n 64", "hpd", "--listen", cluster.address))
    wait_until(lambda: "listening" in daemon.err)
    clients = []
    while "(ulimit -n) is 64" not in daemon.err:
        clients.append(Connection(cluster.address, sndtimeo=1000))
        with suppress(zmq.Again):  # a socket that is refused before it sends has nowhere to send
            clients[-1].send(id=1, query=pb.Query())
        wait_until(lambda: clients[-1].socket.poll(0) or "refusing" in daemon.err)
    assert len(clients) > 8
    cluster.start("hpctl", "jobs", HP_DAEMON=cluster.address).expect(1, "ulimit -n")
    daemon.signal(signal.SIGSTOP)  # so that it meets all of a burst at once
    burst = [socket.socket(socket.AF_UNIX) for _ in range(200)]
    for caller in burst:
        caller.connect(str(cluster.folder / "hpd.sock"))
    daemon.signal(signal.SIGCONT)
    wait_until(lambda: len(list(Path(f"/proc/{daemon.pid}/fd").iterdir())) == 64)
    assert clients[0].ask(query=pb.Query()).HasField("report")
    for caller in burst:
        caller.close()
    for client in clients:
        client.socket.close()
    wait_until(lambda: cluster.start("hpctl", "jobs", HP_DAEMON=cluster.address).wait() == 0)


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_every_program_works_without_a_standard_descriptor(cluster, closing):
    def start(*command):
        return cluster.start(*in_shell(":", closing, *command), HP_DAEMON=cluster.address)

    daemon = start("hpd", "--listen", cluster.address, "--state-dir", cluster.folder / "state")
    wait_until((cluster.folder / "hpd.sock").exists)
    start("hpctl", "run", "-n", 2, "--", *train(cluster, "two")).expect(0)
    expected = final_hash(cluster)
    cluster.start(*in_shell(":", closing, *train(cluster, "one"))).expect(0)
    assert final_hash(cluster) == expected  # so no message has gone into the metrics
    start("hpctl", "jobs").expect(0)
    cluster.start(*in_shell(":", closing, "hpbench", "allreduce", "1K", "--rounds", 1)).expect(0)
    daemon.signal(signal.SIGTERM)
    daemon.expect(0)


@pytest.mark.parametrize("inodes", [1, 2, 3])
def test_a_state_folder_without_a_free_inode_is_called_full(cluster, inodes):
    disk = cluster.folder / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"nr_inodes={inodes}", "none", disk]
    ).returncode:
        pytest.skip("it needs the right to mount")
    try:
        daemon = cluster.start("hpd", "--listen", cluster.address, "--state-dir", disk).expect(1)
        assert re.search("the disk is full|No space left on device", daemon.err), daemon.err
        subprocess.run(["mount", "-o", "remount,nr_inodes=20", disk], check=True)
        cluster.start_daemon("--state-dir", disk)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_the_name_of_every_new_folder_is_synced(cluster):
    log = cluster.folder / "synced"
    cluster.environment |= {"LD_PRELOAD": str(SHIM), "SYNC_LOG": str(log)}
    var = cluster.folder / "var"
    var.mkdir()
    cluster.start_daemon("--state-dir", f"{var}/state/")
    cluster.start(*train(cluster, "var/a/b/out")).expect(0)
    cluster.start("hpctl", "keygen", XDG_CONFIG_HOME=var / "c/d").expect(0)
    made = [path for path in var.rglob("*") if path.is_dir()]
    assert len(made) >= 8
    synced = log.read_text().splitlines()
    assert synced[0] == str(var)
    assert [path for path in made if str(path.parent) not in synced] == []


@pytest.mark.parametrize("step", [7200, -7200])
def test_events_follow_a_step_of_the_wall_clock_and_costs_do_not(cluster, step):
    def last_event(kind):
        events = cluster.query("events", "job")
        return next((event for event in reversed(events) if event["kind"] == kind), None)

    def start_worker(rank):
        return cluster.start_worker(rank, 2, *command)

    clock = cluster.folder / "clock"
    daemon = cluster.start("hpd", "--listen", cluster.address, LD_PRELOAD=SHIM, CLOCK_STEP=clock)
    wait_until(lambda: "listening" in daemon.err)
    command = cluster.hptrain(*ENDLESS, "--out", cluster.folder / "out")
    workers = [start_worker(rank) for rank in range(2)]
    cluster.await_step()
    workers[1].signal(signal.SIGKILL)
    wait_until(lambda: last_event("lost"))
    clock.write_text(str(step))
    start_worker(1)
    assert 0 < wait_until(lambda: last_event("lost")["seconds_lost"]) < 600
    assert last_event("joined")["time"] == pytest.approx(time.time() + step, abs=600)


def test_a_job_outlives_an_hpd_that_comes_back_without_its_state_and_with_an_earlier_clock(cluster):
    daemon = cluster.start_daemon()
    command = cluster.hptrain(*ENDLESS, "--out", cluster.folder / "out")
    cluster.launch(2, *command, HP_DAEMON=cluster.address)
    cluster.await_step()
    [before] = cluster.query("jobs")
    daemon.signal(signal.SIGKILL)
    daemon.wait()
    clock = cluster.folder / "clock"
    clock.write_text("-7200")
    cluster.start("hpd", "--listen", cluster.address, LD_PRELOAD=SHIM, CLOCK_STEP=clock)
    assert cluster.await_more_steps(5)["workers"] == 2
    assert [job["id"] for job in cluster.query("jobs")] == [before["id"]]
