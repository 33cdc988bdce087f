"""Where hpctl run puts its workers, and how many -n auto starts."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
from harness import BUILD, ENDLESS, TEXT, Cluster, Process, read_metrics, wait_until

EIGHT_CACHES = "pack:2 numa:1 l3:4 core:4 pu:2"
CPUS = os.sched_getaffinity(0)
PRINT_CPUS = [sys.executable, "-Ic", "import os; print(*os.sched_getaffinity(0))"]


def cpus_by_rank(run: Process) -> list[set[int]]:
    lines = sorted(run.expect(0).out.splitlines())
    return [{int(word) for word in line.split()[1:]} for line in lines]


def siblings_of(cpu: int) -> str:
    return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()


needs_two_cores = pytest.mark.skipif(
    len({siblings_of(cpu) for cpu in CPUS}) < 2, reason="needs two cores"
)


def plan(cluster: Cluster, *command: object, **variables: object) -> Process:
    variables = {"HWLOC_SYNTHETIC": EIGHT_CACHES} | variables
    return cluster.launch("auto", *command, flags=["--dry-run"], **variables)


def count_workers(run: Process, reason: str = "") -> int:
    return len(re.findall(r"^\d", run.expect(0, reason).out, re.MULTILINE))


@needs_two_cores
def test_workers_divide_the_cores_unless_they_are_told_not_to(cluster: Cluster) -> None:
    first, second = cpus_by_rank(cluster.launch(2, *PRINT_CPUS))
    assert first | second == CPUS
    assert not {siblings_of(cpu) for cpu in first} & {siblings_of(cpu) for cpu in second}
    assert cpus_by_rank(cluster.launch(2, *PRINT_CPUS, flags=["--no-bind"])) == [CPUS, CPUS]


def test_workers_keep_to_the_launchers_cpus_however_many_they_are(cluster: Cluster) -> None:
    only = ["taskset", "-c", max(CPUS), "hpctl", "run", "-n"]
    assert cpus_by_rank(cluster.start(*only, 3, *PRINT_CPUS)) == [{max(CPUS)}] * 3
    assert cpus_by_rank(cluster.start(*only, "auto", *PRINT_CPUS)) == [{max(CPUS)}]


@needs_two_cores
def test_a_restarted_worker_gets_its_cores_again(cluster: Cluster) -> None:
    cluster.start_daemon()
    flags = ["--job", "job", "--daemon", cluster.address]
    cluster.launch(2, *cluster.hptrain(*ENDLESS), flags=flags)
    cluster.await_step()

    def pids_of_second() -> set[int]:
        return {each["pid"] for each in cluster.query("workers", "job") if each["rank"] == 1}

    [victim] = pids_of_second()
    before = os.sched_getaffinity(victim)
    os.kill(victim, signal.SIGKILL)

    [successor] = wait_until(lambda: pids_of_second() - {victim})
    assert os.sched_getaffinity(successor) == before < CPUS


def test_a_dry_run_shows_the_places_and_starts_nothing(cluster: Cluster) -> None:
    machine = "pack:2 numa:1 core:2 pu:2"
    shown = plan(cluster, "touch", "started", HWLOC_SYNTHETIC=machine)
    shown.expect(0, "-n auto: 2 workers of 2 threads on 4 cores")
    assert [line.split() for line in shown.out.splitlines()[:3]] == [
        ["WORKER", "THREADS", "CORES", "NODES", "CPUS"],
        ["0", "2", "2", "0", "0-3"],
        ["1", "2", "2", "1", "4-7"],
    ]
    assert not (cluster.folder / "started").exists()


def test_a_worker_runs_a_thread_for_each_core_not_each_hyperthread(cluster: Cluster) -> None:
    command = cluster.hptrain("--dry-run")
    placed = cluster.launch(1, *command, HWLOC_SYNTHETIC="core:1 pu:8").expect(0)
    assert placed.out == cluster.launch(1, *command, HP_THREADS=1).expect(0).out


@pytest.mark.parametrize(
    ("flags", "workers", "reason"),
    [
        (["--global-batch", 32], 8, "8 workers of 4 threads"),
        (["--global-batch", 12], 6, "as a step has 6 micro-batches"),
        (["--global-batch", 22], 6, "as a step has 11 micro-batches"),
        (["--global-batch", 2], 1, "1 worker of 32 threads"),
        (["--mesh", "pp=2,dp=5"], 10, "as --mesh asks"),
    ],
)
def test_auto_suits_hptrains_step(
    cluster: Cluster, flags: list[object], workers: int, reason: str
) -> None:
    assert count_workers(plan(cluster, "env", *cluster.hptrain(*flags)), reason) == workers


@pytest.mark.parametrize(
    ("micro_batches", "workers", "reason"),
    [(3, 2, "as 3 would straddle NUMA nodes"), (7, 4, "as 7 would straddle NUMA nodes")],
)
def test_auto_keeps_workers_within_nodes(
    cluster: Cluster, micro_batches: int, workers: int, reason: str
) -> None:
    run = plan(cluster, *cluster.hptrain("--global-batch", 2 * micro_batches))
    assert count_workers(run, reason) == workers


def test_auto_keeps_within_nodes_only_where_that_costs_little(cluster: Cluster) -> None:
    six_nodes = {"HWLOC_SYNTHETIC": "pack:2 numa:3 core:20 pu:2"}
    for micro_batches, workers in [(8, 8), (10, 6), (16, 6)]:
        command = cluster.hptrain("--global-batch", 2 * micro_batches)
        assert count_workers(plan(cluster, *command, **six_nodes)) == workers
    assert count_workers(plan(cluster, "true", HP_THREADS=9, **six_nodes)) == 12


def test_auto_chooses_for_a_verification_as_for_its_training(cluster: Cluster) -> None:
    cluster.start(*cluster.hptrain("--steps", 1, "--out", "run")).expect(0)
    assert count_workers(plan(cluster, "hptrain", "verify", "run"), "has 4 micro-batches") == 4


def test_asking_for_the_number_of_workers_does_nothing_else(cluster: Cluster) -> None:
    [program, *flags] = cluster.hptrain("--steps", 1, "--out", "run")
    assert count_workers(plan(cluster, "env", "-i", BUILD / "bin" / program, *flags)) == 4
    assert not (cluster.folder / "run").exists()
    plan(cluster, "touch", "hptrain").expect(1, "--worker-choices")
    assert not (cluster.folder / "hptrain").exists()


def test_auto_starts_no_more_replicas_than_fit(cluster: Cluster) -> None:
    cluster.model(n_embd=1024, n_layer=8)
    [alone] = cluster.dry_run("--micro-batch", 2, "--global-batch", 2)
    flags = ["--global-batch", 8, "--memory-limit", int(3 * alone["total"])]
    assert count_workers(plan(cluster, *cluster.hptrain(*flags)), "as 4 would need") == 2
    assert count_workers(plan(cluster, *cluster.hptrain(*flags, "--zero", 3))) == 4


def test_auto_trains_on_piped_data_to_the_hash_of_one_worker(cluster: Cluster) -> None:
    command = cluster.hptrain("--data", "-", "--steps", 2)
    for launcher in [[], ["hpctl", "run", "-n", "auto", "--"]]:
        with TEXT.open() as text:
            options = {"stdin": text}
            run = cluster.start(*launcher, *command, options=options, HWLOC_SYNTHETIC="l3:2 pu:1")
            run.expect(0)
    alone, together = (line for line in read_metrics(cluster.metrics) if "done" in line)
    assert together["weights_hash"] == alone["weights_hash"]
    assert "2 workers" in run.err
    assert run.err.count("the data has") == 1


def test_auto_passes_on_what_hptrain_finds_wrong(cluster: Cluster) -> None:
    plan(cluster, *cluster.hptrain("--zero", 4)).expect(2, "--zero")
    plan(cluster, *cluster.hptrain("--data", "nowhere")).expect(1, "nowhere")
    plan(cluster, "echo", "hptrain").expect(1, "echo has not said how many workers suit it")


def test_a_signal_ends_auto_while_it_asks(cluster: Cluster) -> None:
    run = plan(cluster, "sh", "-c", "echo $$ >&2; sleep 600", "hptrain")
    asked = wait_until(lambda: run.err.strip())
    run.signal(signal.SIGTERM)
    run.expect(3)
    assert not Path(f"/proc/{asked}").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-n", "many"], '-n takes auto, or a whole number from 1 to 4096, not "many"'),
        (["-n", "auto", "--world-size", 4], "-n auto is for a job on one host"),
        (["-n", 2, "--dry-run", "--no-bind"], "takes no --no-bind"),
    ],
)
def test_wrong_flags_are_usage_errors(cluster: Cluster, flags: list[object], message: str) -> None:
    cluster.start("hpctl", "run", *flags, "--", "true").expect(2, message)
