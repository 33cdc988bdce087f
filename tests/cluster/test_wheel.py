"""The Python package as pip builds and installs it."""

import shutil
import subprocess
import sys

from harness import ROOT, commit_copy

PROGRAM = """
import hpclient, numpy
with hpclient.Job() as job:
    job.world.all_reduce(total := numpy.array([job.rank + 1]))
    has_own_library = "site-packages/hpclient/lib/" in open("/proc/self/maps").read()
    print(total, hpclient.__file__, has_own_library)
"""


def test_a_wheel_from_a_git_url_has_all_that_it_needs(cluster, tmp_path):
    """It is built without optimization, which is not tested here and takes twice as long."""
    repository = commit_copy(tmp_path / "hpd")
    environment = tmp_path / "environment"
    subprocess.run(
        [sys.executable, "-m", "venv", "--system-site-packages", environment], check=True
    )
    pip = [environment / "bin/pip", "--quiet"]
    url = f"git+{repository.as_uri()}#subdirectory=client/python"
    flags = [
        "--no-deps",
        "--config-settings=cmake.build-type=Unoptimized",
        f"--wheel-dir={tmp_path}",
    ]
    subprocess.run([*pip, "wheel", *flags, url], check=True)
    [wheel] = tmp_path.glob("hpclient-*-py3-none-*.whl")
    subprocess.run([*pip, "install", "--no-index", wheel], check=True)
    shutil.rmtree(repository)

    [package] = environment.glob("lib/*/site-packages/hpclient")
    assert all(
        (package / part).exists()
        for part in ["py.typed", "torch/__init__.py", "bin/hpd", "bin/hpctl"]
    )
    alone = {"PATH": f"{environment}/bin", "PYTHONPATH": "", "HP_LIBRARY": ""}
    run = cluster.launch(2, "python", "-c", PROGRAM, **alone).expect(0)
    assert run.out.count(f"[3] {package}/__init__.py True") == 2
    assert str(ROOT) not in run.out
