"""hptrain under launchers other than hpctl. tests/manual/slurm runs it under a real Slurm."""

import shutil
from pathlib import Path

import pytest
from harness import SCRIPTED, find_torch_python, read_metrics

STEPS = ["--steps", 5]


def torchrun(rank):
    return {"RANK": rank, "WORLD_SIZE": 2, "TORCHELASTIC_RUN_ID": "abc"}


def mpich(rank):
    return {"PMI_RANK": rank, "PMI_SIZE": 2}


def srun(rank):
    return {"SLURM_PROCID": rank, "SLURM_STEP_NUM_TASKS": 2, "SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0}


def kubernetes(rank):
    return {"JOB_COMPLETION_INDEX": rank}


@pytest.mark.parametrize(
    ("launcher", "given", "name"),
    [
        (torchrun, {}, "torchrun-abc"),
        (torchrun, {"HP_JOB": "mine"}, "mine"),
        (
            torchrun,
            {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1, "SLURM_JOB_ID": 7},
            "torchrun-abc",
        ),
        (mpich, {"HP_JOB": "mine"}, "mine"),
        (srun, {}, "slurm-7.0"),
        (lambda rank: srun(rank) | mpich(rank), {}, "slurm-7.0"),
        (kubernetes, {"HP_JOB": "mine", "HP_WORLD_SIZE": 2}, "mine"),
    ],
)
def test_rank_size_and_name_come_from_the_innermost_launcher(cluster, launcher, given, name):
    cluster.start_daemon()
    workers = {
        rank: cluster.start(SCRIPTED, "unused", HP_DAEMON=cluster.address, **launcher(rank) | given)
        for rank in [1, 0]
    }
    pids = {rank: worker.expect(0).pid for rank, worker in workers.items()}
    assert {each["rank"]: each["pid"] for each in cluster.query("workers", name)} == pids


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (torchrun(1) | {"TORCHELASTIC_RUN_ID": "none"}, "does not tell the job's name: set HP_JOB"),
        (mpich(0), "under MPICH (PMI_RANK), which does not tell the job's name: set HP_JOB"),
        (
            kubernetes(0) | {"HP_DAEMON": ""},
            "does not tell the number of workers: set HP_WORLD_SIZE",
        ),
        (kubernetes(1) | {"HP_WORLD_SIZE": 2}, "set HP_JOB"),
        (
            kubernetes(2) | {"HP_WORLD_SIZE": 2, "HP_JOB": "j"},
            "JOB_COMPLETION_INDEX is 2, but the job has 2",
        ),
        (
            srun(0) | {"HP_DAEMON": ""},
            "under srun (SLURM_PROCID), which does not tell where hpd is: set HP_DAEMON",
        ),
        (srun("x"), "SLURM_PROCID"),
    ],
)
def test_what_a_launcher_does_not_give_is_named(cluster, variables, message):
    cluster.start(*cluster.hptrain(*STEPS), **{"HP_DAEMON": cluster.address} | variables).expect(
        1, message
    )


def test_a_launchers_rank_is_ignored_where_it_is_not_the_jobs(cluster):
    cluster.start(SCRIPTED, "unused", SLURM_PROCID=0, SLURM_NTASKS=4, SLURM_JOB_ID=7).expect(0)
    cluster.start(SCRIPTED, "unused", HP_WORLD_SIZE=1, **srun(1)).expect(0)
    cluster.launch(3, SCRIPTED, "unused", **srun(1)).expect(0)


@pytest.mark.parametrize(
    ("command", "prefix"),
    [
        (["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", 2], "mpi-"),
        (
            [
                "torchrun",
                "--standalone",
                "--local-addr=127.0.0.1",
                "--nproc-per-node=2",
                "--no-python",
            ],
            "torchrun-",
        ),
    ],
)
def test_a_real_launcher_trains_to_the_same_bits(cluster, command, prefix):
    beside_torch = Path(find_torch_python() or "/").parent
    if not (program := shutil.which(command[0], path=f"{beside_torch}:/usr/bin")):
        pytest.skip(f"it needs {command[0]}")
    cluster.start(*cluster.hptrain(*STEPS)).expect(0)
    alone = read_metrics(cluster.metrics)[-1]
    cluster.start_daemon()
    on_this_host = {"OMPI_MCA_plm_rsh_agent": "false"}
    cluster.start(
        program, *command[1:], *cluster.hptrain(*STEPS), HP_DAEMON=cluster.address, **on_this_host
    ).expect(0)
    *_, last_step, end = read_metrics(cluster.metrics)
    assert (last_step["workers"], end["weights_hash"]) == (2, alone["weights_hash"])
    assert cluster.query("jobs")[0]["name"].startswith(prefix)
