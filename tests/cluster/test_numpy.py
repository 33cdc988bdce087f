"""The Python package without PyTorch."""

import sys

import pytest
from harness import ROOT, ROUTES


@pytest.mark.parametrize("route", ROUTES)
def test_collectives_meshes_and_layouts(cluster, route):
    script = ROOT / "tests/cluster/scripts/numpy_calls.py"
    run = cluster.launch(4, sys.executable, script, flags=["--route", route]).expect(0)
    assert run.out.count(f"every check passes by {route}") == 4


def test_one_ranks_exception_reaches_the_others(cluster):
    program = "import hpclient; job = hpclient.Job(); 1 / (job.rank - 1); job.world.barrier()"
    run = cluster.launch(2, sys.executable, "-c", program).expect(1)
    [line] = [line for line in run.err.splitlines() if line.startswith("[0] hpclient.JobError")]
    assert "rank 1: ZeroDivisionError: division by zero" in line


def test_alone_it_is_a_job_of_one(cluster):
    program = """if True:
        import hpclient, numpy
        with hpclient.Job() as job:
            job.world.all_gather(numpy.arange(3), whole := numpy.zeros(3, int))
            print(job.size, whole)
        job.world.barrier()"""
    assert (
        cluster.start(sys.executable, "-c", program).expect(1, "has left its job").out
        == "1 [0 1 2]\n"
    )


def test_a_library_that_cannot_be_loaded_is_named(cluster):
    for path in ["/no/libhpclient.so", ROOT / "README.md"]:
        run = cluster.start(
            sys.executable, "-c", "import hpclient; hpclient.Job()", HP_LIBRARY=path
        )
        run.expect(1, f"cannot load {path}", "HP_LIBRARY")


def test_leaving_raises_the_error_of_a_call_that_nobody_has_waited_for(cluster):
    program = """if True:
        import hpclient, numpy
        with hpclient.Job() as job:
            job.world.all_reduce(numpy.ones(1 + job.rank), background=True)
        print("all is well")"""
    assert cluster.launch(2, sys.executable, "-c", program).expect(1, "JobError").out == ""
