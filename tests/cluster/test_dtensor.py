"""Runs the tests in tests/unit/mesh on real meshes, and checks what hpd and hpctl do with them."""

import re

import pytest
from harness import BUILD, run_on_mesh, wait_until

EXAMPLE = BUILD / "examples/sharded_mlp"


@pytest.mark.parametrize(
    ("name", "axes"),
    [
        *(("ops", axes) for axes in ("x=2", "x=3", "x=2,y=2")),
        *(("layouts", axes) for axes in ("x=3", "x=4", "x=2,y=2")),
        *(("cases", axes) for axes in ("x=1", "x=2", "x=3", "x=4", "x=2,y=2")),
        *(("autograd", axes) for axes in ("x=2", "x=2,y=2")),
        *(("modules", axes) for axes in ("x=4", "x=2,y=2")),
    ],
)
def test_on_a_mesh(cluster, name, axes):
    run_on_mesh(cluster, name, axes)


@pytest.mark.parametrize("route", ["direct", "broker"])
def test_layouts_redistribute_on_the_other_routes(cluster, route):
    run_on_mesh(cluster, "layouts", "x=3", HP_ROUTE=route, THINNING=10)


def losses_of(run):
    return [float(loss) for loss in re.findall(r"loss (\S+)", run.expect(0).out)]


def test_the_example_learns_the_same_alone_and_on_a_mesh(cluster):
    alone = losses_of(cluster.start(EXAMPLE, "dp=1,tp=1"))
    assert alone[-1] < 0.02
    run = cluster.launch(4, EXAMPLE, "dp=2,tp=2")
    assert losses_of(run) == pytest.approx(alone, abs=2e-4)
    assert re.search(r"all-reduce over tp, 512 bytes: \[63, 4\] from", run.out)


def hpctl(cluster, command, *argv):
    return cluster.start("hpctl", command, "--daemon", cluster.address, *argv)


def test_a_declared_mesh_outlives_hpd_and_keeps_its_inner_axis_inside_a_host(cluster):
    daemon = cluster.start_daemon("--state-dir", cluster.folder)
    hpctl(cluster, "declare", "job", "--mesh", "dp=2,tp=2").expect(0)
    hpctl(cluster, "declare", "job", "--mesh", "dp=4").expect(1, "already, as dp=2,tp=2")
    daemon.popen.kill()
    daemon.wait()
    cluster.start_daemon("--state-dir", cluster.folder)
    assert "declared" in hpctl(cluster, "mesh", "job").expect(0).out
    cluster.start_worker(0, 3, EXAMPLE).expect(1, "4")
    workers = [
        cluster.start_worker(rank, 4, EXAMPLE, HP_HOST=host) for rank, host in enumerate("abab")
    ]
    assert [worker.wait() for worker in workers] == [0] * 4, workers[0].err

    def words(*argv):
        return [line.split() for line in hpctl(cluster, *argv).expect(0).out.splitlines()]

    assert words("mesh", "job")[:4] == [
        "main: dp=2,tp=2".split(),
        "tp=0 tp=1".split(),
        "dp=0 rank 0 on a rank 2 on a".split(),
        "dp=1 rank 1 on b rank 3 on b".split(),
    ]
    assert words("layouts", "job", "up.weight")[2:] == [
        ["0:4"],
        "0:25 ranks 0, 1".split(),
        "25:50 ranks 2, 3".split(),
    ]
    sizes = {entry["name"]: entry["bytes_per_rank"] for entry in cluster.query("layouts", "job")}
    assert (sizes["up.weight"], sizes["down.bias"]) == ([400] * 4, [16] * 4)
    hpctl(cluster, "layouts", "job", "nothing").expect(1, "nothing")


def test_a_declaration_can_be_withdrawn(cluster):
    cluster.start_daemon()
    hpctl(cluster, "declare", "job", "--mesh", "dp=2,tp=1").expect(0)
    early = cluster.start_worker(0, 2, EXAMPLE)
    wait_until(lambda: cluster.query("jobs")[0]["workers"] == 1)
    hpctl(cluster, "declare", "job", "--withdraw").expect(0)
    early.expect(1, "its declaration was withdrawn")


def test_workers_that_describe_a_mesh_differently_are_named(cluster):
    cluster.start_daemon()
    workers = [
        cluster.start_worker(rank, 2, EXAMPLE, axes)
        for rank, axes in enumerate(["dp=2,tp=1", "dp=1,tp=2"])
    ]
    for worker in workers:
        worker.expect(1, "dp=2,tp=1", "dp=1,tp=2")


@pytest.mark.parametrize(
    ("axes", "message"),
    [("dp=3,tp=1", "3 places"), ("dp=2,dp=1", "dp"), ("dp", "as in"), ("dp=2", "tp")],
)
def test_a_mesh_that_does_not_fit_is_refused(cluster, axes, message):
    cluster.launch(2, EXAMPLE, axes).expect(1, message)
