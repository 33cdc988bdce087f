"""The archive of deploy/make-bundle, on this host and on one that has nothing but a shell."""

import lzma
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from harness import BUILD, ROOT, TEXT

# The mounts end with the namespace, and so before the folder is removed.
ENTER = """
mkdir -p "$0/proc" "$0/dev/shm" "$0/tmp"
touch "$0/dev/null" "$0/dev/urandom"
mount --rbind /proc "$0/proc"
mount --bind /dev/null "$0/dev/null"
mount --bind /dev/urandom "$0/dev/urandom"
exec chroot "$0" "$@"
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """A root folder with the bundle in `/a bundle`, and the programs that its launcher needs."""
    folder = tmp_path_factory.mktemp("host")
    made = subprocess.run(
        [ROOT / "deploy/make-bundle", "--from", BUILD, "--out", folder],
        capture_output=True,
        text=True,
        env=os.environ | {"XZ_OPT": "-0"},  # the quickest, and the largest
    )
    assert made.returncode == 0, made.stderr
    archive = Path(made.stdout.strip())
    assert archive.stat().st_size < 40_000_000
    with tarfile.open(archive) as opened:
        opened.extractall(folder)
    (folder / archive.name.removesuffix(".tar.xz")).rename(folder / "a bundle")
    tools = ["/bin/sh", "/bin/readlink"]
    needed = re.findall(r"\s(/\S+) \(", subprocess.check_output(["ldd", *tools], text=True))
    for path in [*tools, *needed]:
        copy = folder / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    return folder


def training(model, data):
    flags = ["--micro-batch", 2, "--global-batch", 4, "--steps", 3, "--no-save"]
    return ["run", "-n", 2, "--", "hptrain", "--model", model, "--data", data, *flags]


def hash_of(run):
    run.expect(0)
    return re.search(r"hash ([0-9a-f]{16})", run.out + run.err)[1]


@pytest.fixture
def expected_hash(cluster):
    return hash_of(cluster.start("hpctl", *training(cluster.model(), TEXT)))


def test_it_takes_only_the_c_and_cpp_libraries_from_a_host_that_has_them(
    cluster, host, expected_hash
):
    link = cluster.folder / "link"
    link.symlink_to(host / "a bundle/bin/hpctl")
    log = cluster.folder / "loaded"
    variables = {"PATH": "/usr/bin:/bin", "LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": log}
    run = cluster.start(link, *training(cluster.model(), TEXT), **variables)
    assert hash_of(run) == expected_hash
    logs = "".join(path.read_text() for path in cluster.folder.glob("loaded.*"))
    loaded = set(re.findall(r"calling init: (.+)", logs))
    own = {Path(path).name for path in loaded if path.startswith(str(host))}
    others = {
        Path(path).name.partition(".so")[0] for path in loaded if not path.startswith(str(host))
    }
    assert {"libhpclient.so.1", "libzmq.so.5"} <= own
    assert "libc.so.6" not in own
    assert all(
        re.fullmatch(r"ld-linux.*|lib(c|m|gcc_s|pthread|resolv|stdc\+\+)", name) for name in others
    )


def test_a_job_trains_on_compressed_data_on_a_bare_host(cluster, host, expected_hash):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0:
        pytest.skip("it needs the right to make mount namespaces")
    shutil.copytree(cluster.model(), host / "model")
    (host / "text.txt.xz").write_bytes(lzma.compress(TEXT.read_bytes()))
    run = cluster.start(
        *["unshare", "--mount", "sh", "-ec", ENTER, host, "/a bundle/bin/hpctl"],
        *training("/model", "/text.txt.xz"),
        PATH="/usr/sbin:/usr/bin:/sbin:/bin",
        XDG_RUNTIME_DIR="/tmp",
        HP_CACHE_DIR="/tmp/cache",
    )
    assert hash_of(run) == expected_hash
