"""What PyTorch programs give on our backend, against what they give on Gloo."""

import json
import re
import tempfile
from pathlib import Path

import pytest
from harness import LONG_PATIENCE, ROOT, Cluster, find_torch_python
from network import Network, can_make_namespaces

PYTHON = find_torch_python()

pytestmark = pytest.mark.skipif(not PYTHON, reason="it needs PyTorch; see tests/install-torch")

TRACED = ["compiled_ddp", "compiled_calls_that_break_the_graph", "traced_by_the_jit"]
HELD = ["join_that_counts_the_ranks", "boxed_work", "calls_in_flight", "awaited_call_in_flight"]
STOPPED = ["all_ranks_stopped", "awaited_rank_stopped", "daemon_stopped"]
FAILING = ["sparse_against_dense", "rank_stopped_past_the_timeout"]
PLACED = [
    "group_without_the_stores_host",
    "store_on_a_third_host",
    "store_on_rank_1s_loopback",
    "store_on_rank_0s_loopback",
    "store_in_a_file",
    "interface_by_ipv6_address",
]


def run_cases(script, size, *arguments):
    """Gives each rank's outcome by case and backend. That of a rank that has hung is an error."""
    with tempfile.TemporaryDirectory(prefix="hp-", dir="/tmp") as name:
        cluster = Cluster(Path(name))
        cluster.environment.pop("GLOO_SOCKET_IFNAME", None)
        variables = {"OMP_NUM_THREADS": 1, "TMPDIR": name}
        variables |= {"GLOO_SOCKET_IFNAME": "lo"} if size == 2 else {}
        try:
            path = ROOT / "tests/cluster/scripts" / script
            run = cluster.start(PYTHON, path, name, *arguments, **variables)
            assert run.wait(2 * LONG_PATIENCE) == 0, run.err
        finally:
            cluster.close()
        found = {path.name: json.loads(path.read_text()) for path in cluster.folder.glob("*.*.?")}
    return lambda case, backend: [
        found.get(f"{case}.{backend}.{rank}", {"error": "it has not ended"}) for rank in range(size)
    ]


@pytest.fixture(scope="module")
def on_one_host():
    return run_cases("torch_beside_gloo.py", 2, *TRACED, *HELD, *STOPPED, *FAILING)


@pytest.fixture(scope="module")
def on_three_hosts():
    if not can_make_namespaces():
        pytest.skip("it needs the right to make network namespaces")
    network = Network(3)
    try:
        for host in range(3):
            network.ip(host, f"address add fd00::{host + 1}/64 dev eth0 nodad")
        cases = ["what_strangers_can_see", *PLACED, "unreachable_interface"]
        return run_cases("torch_on_hosts.py", 3, ",".join(network.names), *cases)
    finally:
        network.close()


def assert_as_on_gloo(outcomes, case):
    assert "error" not in str(outcomes(case, "gloo"))
    assert outcomes(case, "hp") == outcomes(case, "gloo")


@pytest.mark.parametrize("case", TRACED)
def test_a_traced_program_does_as_on_gloo(on_one_host, case):
    assert_as_on_gloo(on_one_host, case)


@pytest.mark.parametrize("case", HELD)
def test_a_work_that_pytorch_holds_is_waited_for(on_one_host, case):
    assert_as_on_gloo(on_one_host, case)


@pytest.mark.parametrize("case", STOPPED)
def test_a_job_goes_on_after_a_stop_that_outlasts_the_lease(on_one_host, case):
    assert_as_on_gloo(on_one_host, case)


def test_a_stopped_rank_is_waited_for_until_the_timeout(on_one_host):
    assert "Timed out" in on_one_host("rank_stopped_past_the_timeout", "gloo")[0]["error"]
    for outcome in on_one_host("rank_stopped_past_the_timeout", "hp"):
        assert "has waited 4 s (its timeout) for rank 1" in outcome["error"]


def test_a_sparse_call_against_a_dense_one_fails_at_once(on_one_host):
    for outcome in on_one_host("sparse_against_dense", "hp"):
        assert re.search(r"rank 0 is in all-reduce.*rank 1 .*sparse \[2, 2\]", outcome["error"])


@pytest.mark.parametrize("case", PLACED)
def test_ranks_find_their_rank_0_wherever_the_store_is(on_three_hosts, case):
    assert_as_on_gloo(on_three_hosts, case)


def test_every_rank_hears_that_hp_interface_leads_nowhere(on_three_hosts):
    for outcome in on_three_hosts("unreachable_interface", "hp"):
        assert re.search('HP_INTERFACE is "lo", which has no address.*eth0', outcome["error"])


def test_a_private_daemon_shows_strangers_no_more_than_gloo_and_no_data(on_three_hosts):
    theirs = on_three_hosts("what_strangers_can_see", "gloo")
    assert theirs == [
        {"listens_on": [Network.address(host)], "is_clear": True, "secrets": []}
        for host in range(3)
    ]
    ours = on_three_hosts("what_strangers_can_see", "hp")
    assert ours == [seen | {"is_clear": False} for seen in theirs]
