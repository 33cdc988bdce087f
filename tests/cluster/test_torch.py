"""The backend of torch.distributed. The programs that it runs are in scripts/."""

import json
import re

import pytest
from harness import ROOT, find_torch_python, wait_until

PYTHON = find_torch_python()
SCRIPTS = ROOT / "tests/cluster/scripts"
QUIET = {"OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo"}

pytestmark = pytest.mark.skipif(not PYTHON, reason="it needs PyTorch; see tests/install-torch")


def torchrun(cluster, ranks, script, *arguments, **variables):
    flags = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    return cluster.start(
        PYTHON,
        "-m",
        "torch.distributed.run",
        *flags,
        SCRIPTS / script,
        *arguments,
        **QUIET | variables,
    )


def await_no_private_daemon(cluster):
    wait_until(lambda: not list((cluster.folder / "hpd-private").iterdir()))


@pytest.mark.parametrize("ranks", [2, 3])
def test_unchanged_programs_give_gloos_results_with_nothing_set_up(cluster, ranks):
    run = torchrun(cluster, ranks, "torch_programs.py", cluster.folder).expect(0)
    assert run.out.count("11 programs agree") == ranks
    await_no_private_daemon(cluster)


@pytest.mark.parametrize(("ranks", "route"), [(3, "shm"), (2, "broker")])
def test_every_call_on_a_named_daemon(cluster, ranks, route):
    cluster.start_daemon()
    run = torchrun(
        cluster, ranks, "torch_calls.py", HP_DAEMON=cluster.address, HP_ROUTE=route
    ).expect(0)
    assert run.out.count(f"13 checks pass by {route}") == ranks
    [job] = cluster.query("jobs")
    assert (job["state"], job["name"].split("-")[0]) == ("finished", "torch_calls")


def test_every_call_across_hosts_with_a_private_daemon(cluster, network):
    meeting = {"MASTER_ADDR": network.address(0), "MASTER_PORT": 7000, "WORLD_SIZE": 3}
    ranks = [
        cluster.start(
            *network.on(host, PYTHON, SCRIPTS / "torch_calls.py"),
            **QUIET | meeting | {"GLOO_SOCKET_IFNAME": "eth0", "RANK": rank},
        )
        for rank, host in enumerate([0, 1, 1])
    ]
    assert [rank.expect(0).out for rank in ranks] == ["13 checks pass by direct\n"] * 3


ENDINGS = {
    "mismatch": [
        r"JobError: .*rank 0 is in all-reduce 0 \(sum of 4 float32\), but rank 1 .*4 int32"
    ]
    * 2,
    "unknown_dtypes": [r'JobError: .*"torch.float8_e5m2".*, but rank 1 .*"torch.int8"'] * 2,
    "death_in_backward": [r"RuntimeError: .*rank 1 \(pid \d+ on \S+\) died"],
    "death_of_rank_0": [None, r"JobError: .*rank 0 \(pid \d+ on \S+\) died"],
    "deadlock": [r"JobError: .*rank 0 is in send 0 to rank 1 .*each waits for the next"] * 2,
    "late_for_a_group": [r"JobError: .*has waited 0.3 s \(its timeout\) for rank 1"] * 2,
    "early_exit": [r"JobError: .*rank 0 is in barrier 0, but rank 1 has left the job", "fine"],
    "no_sender": [r"JobError: .*has waited 0.3 s for any rank to send"] * 2,
    "idle_receive": ["fine"] * 2,
    "error_with_an_open_call": ["ValueError: my bug", r"JobError: .*rank 0: ValueError: my bug"],
}


def test_each_failure_is_an_exception_that_names_its_cause(cluster):
    cluster.start(
        PYTHON, SCRIPTS / "torch_scenarios.py", cluster.folder, 2, *ENDINGS, **QUIET
    ).expect(0)
    for scenario, endings in ENDINGS.items():
        for rank, ending in enumerate(endings):
            assert not ending or re.match(
                ending, (cluster.folder / f"{scenario}.{rank}").read_text(), re.DOTALL
            )
    await_no_private_daemon(cluster)


def test_hpctl_finds_the_job_with_its_waits_and_layouts(cluster):
    def query(*words):
        return json.loads(cluster.start("hpctl", *words, "--json").expect(0).out)

    def waits():
        return [
            [(wait["waits_for"], wait["in_background"]) for wait in rank["waits"]]
            for rank in query("why", "night")
        ]

    run = cluster.start(
        PYTHON,
        SCRIPTS / "torch_scenarios.py",
        cluster.folder,
        4,
        "on_show",
        HP_JOB="night",
        **QUIET,
    )
    wait_until(
        lambda: list(cluster.folder.glob("on_show.*")) or (cluster.folder / "shown").exists()
    )
    wait_until(lambda: waits() == [[([2], False)], [([2], False)], [], [([2], False)]])
    wait_until(
        lambda: [rank["straggler"] for rank in query("why", "night")] == [False, False, True, False]
    )
    meshes = {
        mesh["name"]: ([axis["name"] for axis in mesh["axes"]], mesh["ranks"])
        for mesh in query("mesh", "night")
    }
    layouts = {
        each["name"]: (*meshes[each["mesh"]], each["placements"])
        for each in query("layouts", "night")
    }
    assert layouts["0.weight"] == (["tp", "dp"], [0, 2, 1, 3], ["Shard(0)", "Shard(0)"])
    assert layouts["1.weight"] == (["replicas", "dp"], [0, 2, 1, 3], ["Replicate", "Shard(0)"])
    assert layouts["2.running_mean"] == (["replicas"], [0, 1, 2, 3], ["Replicate"])
    (cluster.folder / "seen").touch()
    run.expect(0)
    assert [path.read_text() for path in cluster.folder.glob("on_show.*")] == ["fine"] * 4
