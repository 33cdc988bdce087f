"""The files in deploy/ that start jobs: for Kubernetes, Slurm and systemd, and the quickstart."""

import ctypes
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import yaml
from harness import BUILD, ENDLESS, ROOT, TEXT, read_metrics, wait_until

JOB = yaml.safe_load((ROOT / "deploy/kubernetes/job.yaml").read_text())["spec"]


def saved_steps(out):
    return [int(path.name.split("-")[1]) for path in sorted(out.glob("checkpoints/step-*"))]


class Pods:
    """The manifest's containers as processes, on one volume."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.out = cluster.folder / "out"
        cluster.start_daemon()
        self.all = [self.start(index) for index in range(JOB["parallelism"])]
        self.await_workers(4)

    def start(self, index):
        [container] = JOB["template"]["spec"]["containers"]
        given = {each["name"]: each["value"] for each in container["env"]}
        kept = {name: given[name] for name in ["HP_JOB", "HP_WORLD_SIZE", "HP_MIN_WORKERS"]}
        return self.cluster.start(
            *container["command"],
            *self.cluster.hptrain(*ENDLESS, "--out", self.out),
            options={"cwd": self.cluster.folder},
            HP_DAEMON=self.cluster.address,
            HP_THREADS=1,
            JOB_COMPLETION_INDEX=index,
            **kept,
        )

    def await_workers(self, count):
        wait_until(lambda: self.cluster.await_more_steps(1)["workers"] == count)

    def last_step(self):
        return max(line["step"] for line in read_metrics(self.cluster.metrics) if "loss" in line)


def judge_failure(pod, is_evicted=False):
    """The action of the first rule that matches, as Kubernetes documents podFailurePolicy."""
    status = pod.wait()
    assert status != 0, "a pod that succeeds is not replaced"
    for rule in JOB["podFailurePolicy"]["rules"]:
        if is_evicted and {"type": "DisruptionTarget"} in rule.get("onPodConditions", []):
            return rule["action"]
        if status in rule.get("onExitCodes", {}).get("values", []):
            return rule["action"]
    return "Count"


def test_a_job_whose_pods_are_all_told_to_end_saves_once_and_stays_stopped(cluster):
    pods = Pods(cluster)
    for pod in pods.all:
        pod.signal(signal.SIGTERM)
    assert [pod.wait() for pod in pods.all] == [3] * 4
    assert saved_steps(pods.out) == [pods.last_step()]
    assert {judge_failure(pod) for pod in pods.all} == {"FailJob"}
    assert JOB["podReplacementPolicy"] == "Failed"


def test_an_evicted_pod_fails_alone_and_is_replaced(cluster):
    pods = Pods(cluster)
    pods.all[1].signal(signal.SIGTERM)
    assert judge_failure(pods.all[1], is_evicted=True) == "Ignore"
    assert judge_failure(pods.all[1]) == "Count"  # as after kubectl delete pod
    pods.await_workers(3)
    pods.all[1] = pods.start(1)
    pods.await_workers(4)
    cluster.start("hpctl", "stop", "night", HP_DAEMON=cluster.address).expect(0)
    assert {judge_failure(pod) for pod in pods.all} == {"FailJob"}
    assert "lost" not in [event["kind"] for event in cluster.query("events", "night")]


def test_a_job_that_loses_too_many_pods_to_eviction_saves_and_resumes(cluster):
    pods = Pods(cluster)
    *evicted, spared = pods.all
    for pod in evicted:
        pod.signal(signal.SIGTERM)
    assert {judge_failure(pod, is_evicted=True) for pod in evicted} == {"Ignore"}
    assert judge_failure(spared) == "Count"
    [saved] = saved_steps(pods.out)
    assert saved == pods.last_step()
    pods.all = [pods.start(index) for index in range(4)]
    assert cluster.await_more_steps(1)["step"] > saved


# As srun(1) says, --export overrides SLURM_EXPORT_ENV, which sbatch sets from its own --export.
# With a list of names, the tasks get only those and Slurm's own variables.
SRUN = """#!/usr/bin/python3
import os, subprocess, sys
words = sys.argv[1:]
export = os.environ.get("SLURM_EXPORT_ENV", "ALL")
while words[0].startswith("-"):
    name, _, value = words.pop(0).partition("=")
    export = value if name == "--export" else export
names = export.split(",")
passed = {
    name: value
    for name, value in os.environ.items()
    if "ALL" in names or name in names or name.startswith("SLURM_")
}
step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_ID": "0"}
tasks = [subprocess.Popen(words, env=passed | step | {"SLURM_PROCID": rank}) for rank in "01"]
sys.exit(max(task.wait() for task in tasks))
"""

SCONTROL = """#!/bin/sh
case $1 in
show) echo "   NodeAddr=127.0.0.1 NodeHostName=$3" ;;
requeue) echo "$2" >>requeued ;;
esac
"""


def put_programs(cluster, **scripts):
    folder = cluster.folder / "bin"
    folder.mkdir()
    for name, script in scripts.items():
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    cluster.environment["PATH"] = f"{folder}:{cluster.environment['PATH']}"


def sbatch(cluster, *command, **variables):
    put_programs(cluster, srun=SRUN, scontrol=SCONTROL)
    return cluster.start(
        ROOT / "deploy/slurm/train.sbatch",
        *command,
        options={"cwd": cluster.folder},
        SLURM_JOB_ID=40,
        SLURMD_NODENAME="one",
        **variables,
    )


def list_requeued(cluster):
    path = cluster.folder / "requeued"
    return path.read_text().split() if path.exists() else []


@pytest.mark.parametrize(
    ("array", "name"), [({}, "40"), ({"SLURM_ARRAY_JOB_ID": 40, "SLURM_ARRAY_TASK_ID": 1}, "40_1")]
)
def test_a_batch_job_that_runs_out_of_time_saves_and_requeues_itself_alone(cluster, array, name):
    batch = sbatch(cluster, *cluster.hptrain(*ENDLESS, "--out", cluster.folder / "out"), **array)
    cluster.await_step()
    batch.signal(signal.SIGUSR1)
    batch.wait()
    assert list_requeued(cluster) == [name]
    assert len(saved_steps(cluster.folder / "out")) == 1


def test_a_batch_job_that_saves_nothing_is_not_requeued(cluster):
    batch = sbatch(cluster, *cluster.hptrain(*ENDLESS))
    cluster.await_step()
    batch.signal(signal.SIGUSR1)
    batch.expect(3)
    assert list_requeued(cluster) == []


def test_a_batch_job_whose_time_ends_before_its_first_step_is_not_requeued(cluster):
    """Rank 1 comes too late, and only tells when rank 0 has joined."""
    late = "until hpctl jobs | grep -q 1/2; do sleep 0.05; done; touch joined"
    script = f'[ $SLURM_PROCID = 0 ] && exec "$@"; {late}'
    command = cluster.hptrain("--out", cluster.folder / "out")
    batch = sbatch(cluster, "sh", "-c", script, "sh", *command)
    wait_until((cluster.folder / "joined").exists)
    batch.signal(signal.SIGUSR1)
    batch.expect(3)
    assert list_requeued(cluster) == []


def test_a_batch_job_trains_whatever_sbatch_exports(cluster):
    command = cluster.hptrain("--steps", 3, "--out", cluster.folder / "out")
    sbatch(cluster, *command, SLURM_EXPORT_ENV="PATH").expect(0)
    assert read_metrics(cluster.metrics)[0]["workers"] == 2
    assert list_requeued(cluster) == []


def expand_as_systemd(settings, words):
    """The words of an Exec line under an EnvironmentFile, by systemd's own functions."""
    found = list(Path("/usr/lib").glob("*/systemd/libsystemd-shared-252.so"))
    if not found:
        pytest.skip("it needs systemd 252")
    systemd = ctypes.CDLL(str(found[0]))
    texts = ctypes.POINTER(ctypes.c_char_p)
    variables = texts()
    assert systemd.load_env_file(None, bytes(settings), ctypes.byref(variables)) >= 0
    systemd.replace_env_argv.restype = texts
    argv = (ctypes.c_char_p * (len(words) + 1))(*map(str.encode, words))
    expanded = systemd.replace_env_argv(argv, variables)
    result = []
    while expanded[len(result)]:
        result.append(expanded[len(result)].decode())
    return result


def read_unit():
    text = (ROOT / "deploy/systemd/hpd-worker@.service").read_text()
    return dict(re.findall(r"^(\w+)=(.*)", text, re.MULTILINE))


def test_the_example_settings_give_the_command_that_they_show(cluster):
    example = (ROOT / "deploy/systemd/example.conf").read_text()
    [advice] = re.findall(r"^#(COMMAND=.*)", example, re.MULTILINE)
    settings = cluster.folder / "night.conf"
    settings.write_text(f"{example}{advice}\n")
    words = expand_as_systemd(settings, read_unit()["ExecStart"].split())
    command = ["/opt/my tools/hptrain", "--model", "/srv/model", "--data", "/srv/my book.txt"]
    assert words[words.index("--") + 1 :] == [*command, "--steps", "5"]


@pytest.mark.parametrize("stop", ["systemctl", "systemctl at the start", "hpctl"])
def test_a_unit_whose_job_is_stopped_ends_as_a_success(cluster, stop):
    unit = read_unit()
    cluster.start_daemon()
    lacks_host = "start" in stop
    command = cluster.hptrain(*ENDLESS, "--out", cluster.folder / "out")
    flags = ["--job", "night", "--world-size", 3 if lacks_host else 2]
    run = cluster.launch(2, *command, flags=flags, HP_DAEMON=cluster.address)
    if lacks_host:
        wait_until(lambda: [job["workers"] for job in cluster.query("jobs")] == [2])
    else:
        cluster.await_step()
    if stop == "hpctl":
        cluster.start("hpctl", "stop", "night", HP_DAEMON=cluster.address).expect(0)
    else:
        run.signal(signal.SIGTERM)
    assert run.wait() in [0, -signal.SIGTERM, *map(int, unit["SuccessExitStatus"].split())], run.err
    assert unit["Restart"] == "on-failure"


def test_the_quickstart_leaves_a_model_to_sample_and_can_be_run_again(cluster):
    """Its checkout has this build in place of one of its own."""
    checkout = cluster.folder / "my checkout"
    for folder in ["deploy", "build/quickstart", "client/examples"]:
        (checkout / folder).mkdir(parents=True)
    shutil.copy(ROOT / "deploy/quickstart", checkout / "deploy")
    (checkout / "deploy/install-deps").symlink_to(shutil.which("true"))
    (checkout / "build/quickstart/bin").symlink_to(BUILD / "bin")
    (checkout / "client/examples/small-gpt").symlink_to(cluster.model(n_embd=8, n_positions=8))
    put_programs(cluster, cmake="#!/bin/sh\n")

    def run(*flags):
        words = [checkout / "deploy/quickstart", TEXT, "--sample=5", *flags]
        done = cluster.start(*words, options={"cwd": cluster.folder}).expect(0)
        return re.findall(r"weights_hash (\w+)", done.err), done.out.splitlines()[-1]

    first = run("--steps", 3)
    assert cluster.start(*shlex.split(first[1])).expect(0).out.startswith("It was")
    assert run("--steps", 3) == first
    assert run("--steps", 2, "--lr=0.1")[0] != first[0]
    run("--epochs", 1, "--no-save")
    assert len(list(checkout.glob("runs/*"))) == 2
