"""What is installed, and programs outside the checkout that build against it."""

import re
import shutil
import subprocess

import pytest
from harness import BUILD, commit_copy

PROGRAMS = ["hpd", "hpctl", "hptrain", "hpbench"]
PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(mine C)
include(CTest)
{}
add_executable(worker regression.c)
target_link_libraries(worker PRIVATE hpd::hpclient m)
"""


def run(*argv, **options):
    result = subprocess.run(argv, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved after the install, which nothing in it may mind."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def project(tmp_path, prefix):
    shutil.copy(prefix / "share/doc/hpd/examples/regression.c", tmp_path)
    return tmp_path


def expect_training(cluster, prefix, worker):
    cluster.environment["PATH"] = f"{prefix}/bin:/usr/bin:/bin"
    expected = cluster.start(BUILD / "examples/regression").expect(0).out
    assert "loss" in expected
    assert cluster.launch(2, worker).expect(0).out.replace("[0] ", "") == expected
    assert str(BUILD) not in run("ldd", worker, prefix / "bin/hptrain")


def build_with_cmake(project, lines, *flags):
    (project / "CMakeLists.txt").write_text(PROJECT.format(lines))
    run("cmake", "-S", project, "-B", project / "build", "-G", "Ninja", *flags)
    run("cmake", "--build", project / "build", "--target", "worker")
    return project / "build/worker"


def test_a_program_builds_through_pkg_config_and_trains(cluster, prefix, project):
    [description] = prefix.rglob("hpclient.pc")
    flags = run("pkg-config", "--cflags", "--libs", description).split()
    run("cc", "regression.c", *flags, "-lm", f"-Wl,-rpath,{description.parents[1]}", cwd=project)
    expect_training(cluster, prefix, project / "a.out")


def test_a_program_builds_through_find_package_and_trains(cluster, prefix, project):
    worker = build_with_cmake(
        project, "find_package(hpd 0.1 REQUIRED)", f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    expect_training(cluster, prefix, worker)


def test_a_program_builds_through_fetch_content_and_trains(cluster, prefix, project):
    repository = commit_copy(project / "hpd")
    lines = f"""
        include(FetchContent)
        FetchContent_Declare(hpd GIT_REPOSITORY {repository.as_uri()} GIT_TAG main)
        FetchContent_MakeAvailable(hpd)"""
    expect_training(
        cluster, prefix, build_with_cmake(project, lines, "-DCMAKE_BUILD_TYPE=Unoptimized")
    )


def test_the_installed_manual_has_the_reference_and_no_dead_link(prefix):
    manual = prefix / "share/doc/hpd"
    assert "hp_tensor hp_add(hp_ctx *c" in (manual / "docs/api.md").read_text()
    links = [
        page.parent / path
        for page in manual.rglob("*.md")
        for path in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    ]
    assert manual / "examples/regression.c" in links
    assert [link for link in links if not link.exists()] == []


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_manual_page_renders_cleanly_and_has_every_flag(prefix, program):
    [page] = prefix.glob(f"share/man/man?/{program}.?")
    result = subprocess.run(
        ["groff", "-man", "-ww", "-Tascii", "-P-cbou", page], capture_output=True, text=True
    )
    assert result.stderr == ""
    commands = {"hpctl": [[], ["run"], ["top"], ["keygen"]], "hptrain": [[], ["sample"]]}
    for command in commands.get(program, [[]]):
        flags = re.findall(
            r"^  (?:-\w, )?(--[\w-]+)",
            run(prefix / "bin" / program, *command, "--help"),
            re.MULTILINE,
        )
        assert flags
        assert [flag for flag in flags if flag not in result.stdout] == []


def test_bash_completes_commands_flags_and_jobs_without_running_their_names(cluster, prefix):
    def complete(*words):
        script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _hpd_complete "$1" "${@: -1}"; printf '%s\\n' "${COMPREPLY[@]}" """
        source = prefix / "share/bash-completion/completions" / words[0]
        options = {"cwd": cluster.folder}
        return (
            cluster.start(
                "bash", "-c", script, source, *words, options=options, HP_DAEMON=cluster.address
            )
            .expect(0)
            .out.split("\n")[:-1]
        )

    cluster.start_daemon()
    for name in ["night", "n$(touch ran)"]:
        cluster.start("hpctl", "declare", name, "--mesh", "dp=2", HP_DAEMON=cluster.address).expect(
            0
        )
    assert complete("hpctl", "d") == ["declare", "drain", "doctor"]
    assert complete("hpctl", "run", "--w") == ["--workers", "--world-size"]
    assert complete("hpd", "--keep-j") == ["--keep-jobs"]
    assert complete("hptrain", "sample", "--pro") == ["--prompt"]
    assert sorted(complete("hpctl", "stop", "n")) == [r"n\$\(touch\ ran\)", "night"]
    assert not (cluster.folder / "ran").exists()


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="it needs Debian's tools")
def test_the_debian_package_has_its_files_and_names_its_libraries(tmp_path):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    [package] = tmp_path.glob("hpd_*.deb")
    files = {line.split()[5][1:] for line in run("dpkg-deb", "--contents", package).splitlines()}
    wanted = {f"/usr/bin/{program}" for program in PROGRAMS}
    wanted |= {
        "/usr/lib/systemd/system/hpd.service",
        "/usr/lib/sysusers.d/hpd.conf",
        "/usr/include/hp/hp.h",
    }
    assert wanted <= files
    settings = {path for path in files if path.startswith("/etc/") and not path.endswith("/")}
    assert settings == set(run("dpkg-deb", "--info", package, "conffiles").split())
    depends = run("dpkg-deb", "--field", package, "Depends")
    assert all(name in depends for name in ["libzmq5", "libmicrohttpd12", "libopenblas0-pthread"])
    assert all(name in depends for name in ["libarchive13", "libcsv3", "libsnappy1v5", "libzstd1"])
