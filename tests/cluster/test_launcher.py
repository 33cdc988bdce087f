"""`hpctl run`."""

import contextlib
import ctypes
import json
import os
import pty
import re
import select
import signal
import time
from pathlib import Path

import pytest
from harness import ENDLESS, SCRIPTED, wait_until


def shell(script):
    return ["sh", "-c", script]


@pytest.fixture(autouse=True)
def adopt_orphans():
    """So that whatever a launcher leaves behind is still among our descendants."""
    set_child_subreaper = 36
    assert ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0) == 0


def descendants():
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent = path.read_text().rpartition(") ")[2].split()[:2]
            if state != "Z":
                parents[int(path.parent.name)] = int(parent)
    found = [os.getpid()]
    for ancestor in found:
        found.extend(pid for pid, parent in parents.items() if parent == ancestor)
    return found[1:]


def expect_nothing_left(cluster):
    wait_until(lambda: not descendants())
    assert not list((cluster.folder / "hpd-private").iterdir())


def test_output_is_prefixed_by_rank_in_whole_lines_on_its_own_stream(cluster):
    script = 'printf "r$HP_RANK"; echo "/$HP_WORLD_SIZE $HP_JOB"; printf "no end" >&2'
    run = cluster.launch(2, *shell(script), flags=["--job", "a $b"]).expect(0)
    assert sorted(run.out.splitlines()) == ["[0] r0/2 a $b", "[1] r1/2 a $b"]
    assert sorted(run.err.splitlines()) == ["[0] no end", "[1] no end"]
    expect_nothing_left(cluster)


def test_much_output_and_very_long_lines_lose_nothing(cluster):
    out = (
        cluster.launch(1, *shell("seq 50000; head -c 100000 /dev/zero | tr '\\0' x")).expect(0).out
    )
    assert out.startswith("".join(f"[0] {number}\n" for number in range(1, 50001)))
    assert out.count("x") == 100000


def test_a_terminal_gets_a_progress_bar(cluster):
    ours, theirs = pty.openpty()
    cluster.start(
        "hpctl", "run", "-n", 2, *cluster.hptrain("--steps", 2), options={"stderr": theirs}
    ).expect(0)
    os.close(theirs)
    shown = b""
    while b"done" not in shown:
        shown += os.read(ours, 65536)
    assert re.search(
        rb"\[0\] \[#+-+\] 1/2 [^\r\n]*\r\[0\] \[#+\] 2/2 [^\r\n]*\r+\n\[0\] hptrain: done", shown
    )


def test_it_says_which_worker_died_of_what(cluster):
    run = cluster.launch(3, *cluster.hptrain(*ENDLESS), flags=["--job", "j", "--max-restarts", 0])
    cluster.await_step()
    victim = json.loads(cluster.start("hpctl", "workers", "j", "--json").expect(0).out)[1]["pid"]
    os.kill(victim, signal.SIGKILL)
    run.expect(
        1,
        f"hpctl: rank 1 (pid {victim}) was killed by SIGKILL",
        "[0] hptrain: rank 0: job j failed: rank 1",
    )
    expect_nothing_left(cluster)


def test_a_worker_that_ends_before_joining_is_not_waited_for(cluster):
    run = cluster.launch(2, *shell(f'[ "$HP_RANK" = 1 ] || exec {SCRIPTED} unused'))
    run.expect(1, "rank 1 never joined: it exited with status 0")


def test_workers_that_ignore_a_failure_and_sigterm_are_killed_after_the_grace(cluster):
    ready = cluster.folder / "ready"
    script = f"""
        if [ $HP_RANK = 1 ]; then until [ -e {ready} ]; do :; done; exit 5; fi
        trap "" TERM; touch {ready}; sleep 1000
    """
    cluster.launch(2, *shell(script), flags=["--grace", 0.2]).expect(
        1, "exited with status 5", "was killed by SIGKILL"
    )
    expect_nothing_left(cluster)


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
def test_signals_reach_the_workers(cluster, name):
    run = cluster.launch(
        2, *shell(f'trap "echo got; exit 0" {name}; echo ready; while :; do sleep 0.05; done')
    )
    wait_until(lambda: run.out.count("ready") == 2)
    run.signal(signal.Signals[f"SIG{name}"])
    run.wait()
    assert run.out.count("got") == 2


def test_a_second_signal_kills_at_once(cluster):
    run = cluster.launch(2, *shell('trap "" INT; echo ready; sleep 1000'), flags=["--grace", 1000])
    wait_until(lambda: run.out.count("ready") == 2)
    run.signal(signal.SIGINT)
    wait_until(lambda: "a second signal" in run.err)
    wait_until(lambda: run.signal(signal.SIGINT) or run.popen.poll() is not None)
    run.expect(1)
    expect_nothing_left(cluster)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_a_launcher_that_is_signalled_in_mid_step(cluster, how):
    run = cluster.launch(2, *shell('sleep 1000 & "$@"'), "sh", *cluster.hptrain(*ENDLESS))
    cluster.await_step()
    assert len(descendants()) == 3 + 2 * 3
    run.signal(how)
    assert run.wait() != 0
    expect_nothing_left(cluster)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_a_launcher_that_is_signalled_while_it_starts(cluster, how):
    for milliseconds in range(0, 60, 4):
        run = cluster.launch(4, "sleep", 1000)
        time.sleep(milliseconds / 1000)  # not a wait for anything: it varies where the signal lands
        run.signal(how)
        run.wait()
        wait_until(lambda: not descendants())


def test_a_private_daemon_that_dies_is_started_again(cluster):
    run = cluster.launch(2, *cluster.hptrain(*ENDLESS))
    cluster.await_step()
    os.kill(
        json.loads(cluster.start("hpctl", "status", "--json").expect(0).out)[0]["pid"],
        signal.SIGKILL,
    )
    wait_until(lambda: re.search(r"private hpd \(pid \d+\) was killed by SIGKILL; start", run.err))
    cluster.await_more_steps()
    run.signal(signal.SIGTERM)
    run.wait()
    expect_nothing_left(cluster)


def test_two_launchers_make_one_job(cluster):
    cluster.start_daemon()
    flags = ["--daemon", cluster.address, "--job", "j", "--world-size", 3]
    runs = [cluster.launch(n, SCRIPTED, "uneven", flags=flags, HP_HOST=f"host{n}") for n in (1, 2)]
    assert sorted(line[:3] for run in runs for line in run.expect(0).out.splitlines()) == [
        "[0]",
        "[1]",
        "[2]",
    ]
    assert sorted(worker["host"] for worker in cluster.query("workers", "j")) == [
        "host1",
        "host2",
        "host2",
    ]


def test_the_name_of_a_live_job_is_refused_and_that_job_goes_on(cluster):
    cluster.start_daemon()
    flags = ["--daemon", cluster.address, "--job", "j"]
    cluster.launch(2, *cluster.hptrain(*ENDLESS), flags=flags)
    cluster.await_step()
    cluster.launch(2, "true", flags=flags).expect(1, "job j exists")
    assert cluster.query("jobs")[0]["state"] == "running"


def test_a_program_that_cannot_be_run_is_named(cluster):
    cluster.launch(2, "no-such-program").expect(1, "cannot run no-such-program: No such file")
    expect_nothing_left(cluster)


def test_wrong_usage_by_the_workers_is_wrong_usage(cluster):
    cluster.launch(2, "hptrain", "--stepz", 1).expect(2, "[0] hptrain: unknown flag --stepz")


def test_a_stopped_worker_is_ended_when_its_job_fails(cluster):
    cluster.start_daemon("--lease", 2)
    run = cluster.launch(
        1, *cluster.hptrain(*ENDLESS), flags=["--job", "j"], HP_DAEMON=cluster.address, HP_TIMEOUT=3
    )
    cluster.await_step()
    os.kill(cluster.query("workers", "j")[0]["pid"], signal.SIGSTOP)
    run.expect(1, "stopping the remaining workers: job j failed", "was silent for 2 s")


def test_a_job_that_failed_is_a_failure_even_if_its_workers_exit_0(cluster):
    cluster.launch(1, SCRIPTED, "vanish").expect(1, "failed: rank 0")


def test_programs_that_never_join_may_end_at_different_times(cluster):
    cluster.launch(2, *shell("sleep 0.$((5 * HP_RANK))"), flags=["--grace", 0]).expect(0)


def test_the_launcher_of_an_earlier_daemon_cannot_fail_a_job_of_the_next(cluster):
    daemon = cluster.start_daemon()
    go = cluster.folder / "go"
    old = cluster.launch(
        1, *shell(f"echo ready; until [ -e {go} ]; do sleep 0.02; done"), HP_DAEMON=cluster.address
    )
    wait_until(lambda: old.out)
    daemon.signal(signal.SIGKILL)
    daemon.wait()
    cluster.start_daemon()
    cluster.launch(1, *cluster.hptrain(*ENDLESS), HP_DAEMON=cluster.address)
    cluster.await_step()
    go.touch()
    old.wait()
    assert cluster.query("jobs")[0]["state"] == "running"


def launch_into(cluster, output, *argv):
    return cluster.start("hpctl", "run", "-n", 1, *argv, options={"stdout": output})


def test_a_reader_that_stalls_does_not_keep_signals_out(cluster):
    unread, output = os.pipe()
    run = launch_into(cluster, output, "yes")
    wait_until(lambda: not select.select([], [output], [], 0)[1])
    run.signal(signal.SIGTERM)
    run.expect(1)
    expect_nothing_left(cluster)
    os.close(unread)


def test_output_that_is_lost_is_a_failure_and_a_closed_pipe_stops_the_job(cluster):
    with open("/dev/full", "w") as full:
        launch_into(cluster, full, "echo", "hello").expect(1, "No space left")
    unread, output = os.pipe()
    os.close(unread)
    launch_into(cluster, output, "yes").expect(1, "Broken pipe")


def test_it_works_without_standard_input_and_output(cluster):
    cluster.start(*shell(f"exec hpctl run -n 2 {SCRIPTED} unused <&- >&-")).expect(0)
    expect_nothing_left(cluster)


def test_the_end_of_an_inherited_child_does_not_stop_a_launch(cluster):
    run = cluster.launch(1, "echo", "started")
    while "started" not in run.out and run.popen.poll() is None:
        run.signal(signal.SIGCHLD)
    run.expect(0)
