"""Real processes for the cluster tests, each test with folders and endpoints of its own."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["BUILD_DIR"]).resolve()
SCRIPTED = BUILD / "tests/cluster/scripted_worker"
COLLECTIVES = BUILD / "tests/cluster/scripted_collectives"
RANDOM = BUILD / "tests/cluster/random_collectives"
ROUTES = ["shm", "direct", "broker"]
SANITIZED = bool(os.environ["SANITIZERS"])
SLOWED = os.environ["SANITIZERS"] == "thread"  # by ten times and more

TEXT = Path(__file__).parents[1] / "parity/goldens/text.txt"
# In seconds. Only a test that is about to fail waits this long.
PATIENCE = int(os.environ.get("PATIENCE", "60"))
LONG_PATIENCE = 5 * PATIENCE  # for a job that needs tens of seconds of CPU time
ENDLESS = ["--steps", 10**8]

UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}
COLUMNS = ["weights", "gradients", "optimizer", "activations", "program", "total", "traffic"]

CONFIG = {
    "model_type": "gpt2",
    "n_layer": 2,
    "n_embd": 24,
    "n_head": 2,
    "n_positions": 32,
    "vocab_size": 256,
}


def commit_copy(repository):
    """Makes a git repository of the sources, less tests/ and deploy/: no build may need those."""
    for part in ["client", "common", "daemon", "proto"]:
        shutil.copytree(ROOT / part, repository / part)
    shutil.copy(ROOT / "CMakeLists.txt", repository)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in [["init", "-b", "main"], ["add", "."], [*author, "commit", "-m", "All"]]:
        subprocess.run(["git", *words], cwd=repository, check=True, capture_output=True)
    return repository


def find_torch_python():
    """HP_TORCH_PYTHON, or else the first that has PyTorch; or None."""
    usual = [ROOT / "build/torch/bin/python", shutil.which("python3")]
    check = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
    working = (
        each
        for each in usual
        if each and Path(each).exists() and not subprocess.call([each, "-c", check])
    )
    return os.environ.get("HP_TORCH_PYTHON") or next(working, None)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the awaited event did not happen"
        time.sleep(0.01)
    return result


def fetch(url, **headers):
    """The status and the text. It ignores any proxy."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers), timeout=PATIENCE) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def reload(daemon):
    """Returns what hpd has said to that."""
    before = len(daemon.err)
    daemon.signal(signal.SIGHUP)
    return wait_until(
        lambda: re.search("reloaded|keeping", daemon.err[before:]) and daemon.err[before:]
    )


def keep_last_flags(*words):
    """Of a flag that comes several times, only the last stays, with its value."""
    flags = {}
    for word in words:
        if str(word).startswith("--"):
            flags[word] = current = []
        current.append(word)
    return [word for flag in flags.values() for word in flag]


def count_places(axes):
    return math.prod(int(size) for size in re.findall(r"=(\d+)", axes))


def read_metrics(path, first=0):
    """Its whole lines, from that one on."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines[first:]]


def run_on_mesh(cluster, name, axes, **variables):
    thinning = {"THINNING": 40} if SANITIZED else {}
    program = BUILD / f"tests/unit/mesh_{name}"
    run = cluster.launch(count_places(axes), program, axes, **thinning | variables)
    assert run.wait(LONG_PATIENCE) == 0, run.out + run.err
    assert run.out.count("Failures: 0, Errors: 0") == count_places(axes)


class Process:
    def __init__(self, argv, environment, folder, **options):
        self.paths = folder.with_suffix(".out"), folder.with_suffix(".err")
        with self.paths[0].open("wb") as out, self.paths[1].open("wb") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            options = {**streams, "cwd": folder.parent, **options}
            self.popen = subprocess.Popen([str(word) for word in argv], env=environment, **options)
        self.pid = self.popen.pid

    @property
    def out(self):
        return self.paths[0].read_bytes().decode(errors="replace")

    @property
    def err(self):
        return self.paths[1].read_bytes().decode(errors="replace")

    def signal(self, number):
        self.popen.send_signal(number)

    def wait(self, patience=PATIENCE):
        return self.popen.wait(patience)

    def expect(self, status, *messages):
        assert self.wait() == status, self.err
        for message in messages:
            assert message in self.err, self.err
        return self


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.address = f"ipc://{folder}/hpd.sock"
        self.metrics = folder / "metrics.jsonl"
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("HP_", "HF_", "HUGGING", "TRANSFORMERS_"))
        }
        self.environment |= {
            "PATH": f"{BUILD}/bin:/usr/bin:/bin",
            "XDG_RUNTIME_DIR": str(folder),
            "XDG_CONFIG_HOME": str(folder / "config"),
            "HP_CACHE_DIR": str(folder / "cache"),
            "HF_HOME": str(folder / "huggingface"),
            "HF_HUB_OFFLINE": "1",  # as a folder that is missing may pass for a name on the hub
            "OPENBLAS_NUM_THREADS": "1",
            "HP_LIBRARY": str(BUILD / "lib/libhpclient.so"),
            "PYTHONPATH": str(ROOT / "client/python"),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        if SANITIZED:  # PoCL's compiler leaks, so OpenCL must find no driver
            self.environment["OCL_ICD_VENDORS"] = str(folder / "no-drivers")

    def start(self, *argv, options=None, **variables):
        environment = self.environment | {name: str(value) for name, value in variables.items()}
        process = Process(
            argv, environment, self.folder / str(len(self.processes)), **(options or {})
        )
        self.processes.append(process)
        return process

    def start_daemon(self, *flags, address=None):
        daemon = self.start("hpd", "--listen", address or self.address, *flags)
        self.address = wait_until(lambda: re.search(r"listening on (\S+)\n", daemon.err))[1]
        return daemon

    def start_daemon_with_page(self, *flags):
        """Returns the page's address, without the last slash."""
        daemon = self.start_daemon("--http", "*", *flags)
        return re.search(r"the page is at (\S+)/\n", daemon.err)[1]

    def start_worker(self, rank, size, *argv, job="job", **variables):
        return self.start(
            *argv, HP_DAEMON=self.address, HP_JOB=job, HP_RANK=rank, HP_WORLD_SIZE=size, **variables
        )

    def launch(self, workers, *argv, flags=(), **variables):
        return self.start("hpctl", "run", "-n", workers, *flags, "--", *argv, **variables)

    def query(self, *argv):
        return json.loads(
            self.start("hpctl", *argv, "--daemon", self.address, "--json").expect(0).out
        )

    def model(self, name="model", **changes):
        folder = self.folder / name
        folder.mkdir(exist_ok=True)
        if changes or not (folder / "config.json").exists():
            (folder / "config.json").write_text(json.dumps(CONFIG | changes))
        return folder

    def hptrain(self, *flags):
        """A later flag overrides an earlier one. Without --out it saves nothing."""
        usual = ["--model", self.model(), "--data", TEXT, "--micro-batch", 2, "--global-batch", 8]
        saving = [] if "--out" in flags else ["--no-save"]
        return ["hptrain", *keep_last_flags(*usual, "--metrics", self.metrics, *saving, *flags)]

    def dry_run(self, *flags):
        """The bytes in each column, for each rank."""
        run = self.start("hptrain", "--model", self.model(), "--dry-run", "--no-save", *flags)
        run.expect(0)
        return [
            {
                column: float(number) * UNITS[unit]
                for column, (number, unit) in zip(
                    COLUMNS, re.findall(r"([\d.]+) (\w*B)", row), strict=True
                )
            }
            for row in run.out.splitlines()[1:]
        ]

    def signal_worker(self, job, rank, number):
        [pid] = [each["pid"] for each in self.query("workers", job) if each["rank"] == rank]
        os.kill(pid, number)

    def kill_and_await_loss(self, worker, job="job"):
        """hpd learns of a death a little later, and until then refuses another on that rank."""
        worker.signal(signal.SIGKILL)
        worker.wait()
        wait_until(
            lambda: all(
                each["pid"] != worker.pid or each["state"] == "lost"
                for each in self.query("workers", job)
            )
        )

    def await_step(self):
        wait_until(lambda: read_metrics(self.metrics, -1))

    def await_more_steps(self, count=3):
        """Returns the last one's line."""
        before = len(read_metrics(self.metrics))
        return wait_until(lambda: read_metrics(self.metrics, before + count - 1))[-1]

    def close(self):
        """Stops what is left, last started first. A sanitizer's report fails the test."""
        for process in reversed(self.processes):
            process.signal(signal.SIGCONT)
            process.signal(signal.SIGTERM)
            process.wait()
        for process in self.processes:
            assert not re.search("Sanitizer|runtime error", process.err), process.err
