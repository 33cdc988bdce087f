"""hpctl's queries, and the conventions that all the programs share."""

import json
import re

import pytest
from harness import ENDLESS, SCRIPTED


def test_queries_find_a_private_daemon_and_describe_its_job(cluster):
    cluster.launch(2, *cluster.hptrain(*ENDLESS), flags=["--job", "naïve"], HP_HOST="box")
    cluster.await_step()

    def ask(*argv):
        return cluster.start("hpctl", *argv).expect(0).out

    assert re.search(r"\nipc://\S+ +0\.1\.0 +\d+ +\w+ +1 +2\n", ask("status"))
    assert re.fullmatch(
        r"JOB    STATE .*\nnaïve  running  2/2 +shm +\d+ +\d\.\d+ +\w+ +\S+\n", ask("jobs")
    )
    assert re.search(r"\n1 +joined +crew +box +\d+ ", ask("workers", "naïve"))
    assert re.fullmatch(
        r"main: dp=2\n +dp=0 +dp=1\n +rank 0 on box +rank 1 on box\n", ask("mesh", "naïve")
    )
    assert re.search(
        r"\ntransformer.wte.weight +\[256, 24\] +float32 +24.0 KiB +24.0 KiB +main +"
        r"\(None, None\) +1\n",
        ask("layouts", "naïve"),
    )

    workers = json.loads(ask("workers", "naïve", "--json"))
    assert [(worker["rank"], worker["host"]) for worker in workers] == [(0, "box"), (1, "box")]
    layouts = json.loads(ask("layouts", "naïve", "--json"))
    assert len(layouts) == 2 + 2 * 12 + 2
    assert layouts[4] == {
        "name": "transformer.h.0.attn.c_attn.weight",
        "shape": [24, 72],
        "dtype": "float32",
        "mesh": "main",
        "placements": ["Replicate"],
        "version": 1,
        "bytes_per_rank": [6912, 6912],
    }
    assert json.loads(ask("mesh", "naïve", "--json")) == [
        {"name": "main", "axes": [{"name": "dp", "size": 2}], "ranks": [0, 1]}
    ]
    cluster.start("hpctl", "workers", "other").expect(1, 'there is no job named "other"')


def test_a_name_is_only_ever_text(cluster):
    name = "x'); DROP TABLE records; --%s\"<b>"
    cluster.start_daemon("--state-dir", cluster.folder)
    cluster.launch(1, SCRIPTED, "unused", flags=["--job", name], HP_DAEMON=cluster.address).expect(
        0
    )
    (job,) = cluster.query("jobs")
    assert (job["name"], job["state"], job["steps_done"], job["loss"]) == (name, "finished", 1, 3)
    cluster.launch(1, "true", flags=["--job", "\033[2J"]).expect(2, "printable")


@pytest.mark.parametrize("program", ["hpd", "hpctl", "hptrain"])
def test_every_program_has_help_and_a_version(cluster, program):
    assert cluster.start(program, "--help").expect(0).out.startswith(f"Usage: {program} ")
    assert cluster.start(program, "--version").expect(0).out == f"{program} 0.1.0\n"
    cluster.start(program, "--bogus").expect(2, "unknown flag --bogus")


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("hpctl", "a command is required"),
        ("hpctl fly", 'unknown command "fly"'),
        ("hpctl workers", "needs a job's name"),
        ("hpctl jobs extra", 'unexpected argument "extra"'),
        ("hpctl jobs --json=yes", "takes no value"),
        ("hpctl run true", "needs -n"),
        ("hpctl run -n", "-n needs a value"),
        ("hpctl run -n 0 true", 'from 1 to 4096, not "0"'),
        ("hpctl run -n 2", "needs a program"),
        ("hpctl run -n 2 --route pigeon true", "the routes are"),
        ("hpctl run -n 2 --world-size 4 true", "needs the same --daemon and --job"),
        ("hpd --listen udp://x", "write ipc://PATH or tcp://HOST:PORT"),
        ("hpd --state /nowhere", "did you mean --state-dir?"),
        ("hpd --listen ipc:///" + "x" * 200, "may have 107"),
    ],
)
def test_wrong_usage_is_explained(cluster, argv, message):
    cluster.start(*argv.split()).expect(2, message)


def test_a_job_that_has_only_resumed_has_no_loss(cluster):
    cluster.start_daemon()
    command = cluster.hptrain("--steps", 1, "--out", cluster.folder / "out")
    for job in ["first", "resumed"]:
        cluster.start_worker(0, 1, *command, job=job).expect(0)
    jobs = {job["name"]: (job["steps_done"], job["loss"] is None) for job in cluster.query("jobs")}
    assert jobs == {"first": (1, False), "resumed": (1, True)}
