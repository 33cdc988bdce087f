"""Runs the device tests on a GPU, then under compute-sanitizer, and then the benchmark.

The parts are checks, sanitizer and benchmark. Each has a share of the time, and may use what those
before it have left. The status is 1 if anything fails or runs out of time.
"""

import argparse
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import suite
from suite import ROOT

SHARES = {"checks": 0.3, "sanitizer": 0.3, "benchmark": 0.4}
SANITIZER_TOOLS = {"memcheck": {}, "racecheck": {"HP_TEST_SAMPLES": "99"}}  # and their variables
FIRST_STEP_SECONDS = 120
GRACE_SECONDS = 5
SHOWN_LINES = 25


@dataclass
class Job:
    name: str
    command: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    shows_output: bool = False


def library_path() -> str:
    """With NVRTC and cuBLAS from this Python's wheels, which a test's own PATH would hide."""
    wheels = Path(sysconfig.get_path("purelib"), "nvidia")
    found = [*wheels.glob("*/lib/libnvrtc.so.*"), *wheels.glob("*/lib/libcublas.so.*")]
    folders = [os.environ.get("LD_LIBRARY_PATH"), *sorted({str(path.parent) for path in found})]
    return os.pathsep.join(filter(None, folders))


class Runner:
    def __init__(self, args: argparse.Namespace, cache: str) -> None:
        self.args = args
        self.failures: list[str] = []
        self.skipped: list[str] = []
        self.environment = os.environ | {
            "BUILD_DIR": str(args.build),
            "SANITIZERS": "",
            "HP_CACHE_DIR": os.environ.get("HP_CACHE_DIR", cache),
            "HP_TEST_DEVICE": args.device,
            "LD_LIBRARY_PATH": library_path(),
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONUNBUFFERED": "1",
        }

    def run(self, job: Job, deadline: float) -> None:
        log = self.args.out / f"{job.name.replace(' ', '-')}.log"
        started = time.monotonic()
        with log.open("w") as output:
            status = self.await_job(job, output.fileno(), deadline) if started < deadline else None
        text = log.read_text(errors="replace")
        # compute-sanitizer's status need not tell of the processes that a test forks.
        has_passed = status == 0 and not re.search(r"SUMMARY: [1-9]", text)
        verdict = "passed" if has_passed else "OUT OF TIME" if status is None else "FAILED"
        lines = [f"{verdict:<12}{job.name:<44}{time.monotonic() - started:5.0f} s"]
        if job.shows_output or not has_passed:
            lines += [f"    {line}" for line in text.splitlines()[-SHOWN_LINES:]]
        print("\n".join(lines), flush=True)
        if not has_passed:
            self.failures.append(job.name)

    def await_job(self, job: Job, output: int, deadline: float) -> int | None:
        """Its status, or None if the deadline has ended it, with all that it has started."""
        process = subprocess.Popen(
            job.command,
            cwd=ROOT,
            env=self.environment | job.variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(deadline - time.monotonic())
        os.killpg(process.pid, signal.SIGINT)  # pytest and Check then end their own children
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        return None

    def run_together(self, jobs: list[Job], deadline: float) -> None:
        with ThreadPoolExecutor(self.args.jobs) as pool:
            list(pool.map(lambda job: self.run(job, deadline), jobs))


def command_of(test: suite.Test, args: argparse.Namespace) -> list[str]:
    words = [
        word.replace("@BUILD@", str(args.build)).replace("@SOURCE@", str(ROOT))
        for word in test.command
    ]
    if test.is_pytest and (args.build / suite.IN_BUNDLE).exists():
        words[0] = sys.executable
    return words


def list_tests(args: argparse.Namespace) -> list[suite.Test]:
    """Those with processes take the longest, and so come first."""
    tests = [
        test
        for test in suite.load(args.build)
        if re.search(args.tests, test.name)
        and (args.device.startswith("cuda") or not test.needs_cuda)
    ]
    return sorted(tests, key=lambda test: not test.is_pytest)


def first_step(args: argparse.Namespace) -> Job:
    """Without this nothing else can work. It also compiles most kernels, once for all tests."""
    inputs = ["--model=tests/bench/workloads/tiny", "--data=tests/parity/goldens/text.txt"]
    sizes = ["--steps=1", "--seq-len=16", "--micro-batch=1", "--global-batch=1", "--val-samples=0"]
    program = str(args.build / "bin/hptrain")
    return Job("a first step", [program, *inputs, *sizes, "--no-save", f"--device={args.device}"])


def list_checks(runner: Runner) -> list[Job]:
    variables = {} if runner.args.quick else {"HP_TEST_THOROUGH": "1"}
    return [
        Job(test.name, command_of(test, runner.args), variables) for test in list_tests(runner.args)
    ]


def list_sanitized(runner: Runner) -> list[Job]:
    folders = [os.environ["PATH"], f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
    sanitizer = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    if not sanitizer or not runner.args.device.startswith("cuda"):
        runner.skipped.append("sanitizer, which needs CUDA and compute-sanitizer")
        return []
    # Some tests run out of memory on purpose. Without the allocator's cache each tensor is an
    # allocation of its own, whose bounds the sanitizer knows.
    flags = ["--target-processes", "all", "--report-api-errors", "no", "--error-exitcode", "1"]
    variables = {"HP_DEVICE_CACHING": "0", "CK_TIMEOUT_MULTIPLIER": "5"}
    return [
        Job(
            f"{tool} {test.name}",
            [sanitizer, "--tool", tool, *flags, *command_of(test, runner.args)],
            variables | own,
        )
        for tool, own in SANITIZER_TOOLS.items()
        for test in list_tests(runner.args)
        if not test.is_pytest
    ]


def list_benchmark(runner: Runner) -> list[Job]:
    args = runner.args
    script = [sys.executable, "-B", str(ROOT / "tests/bench/gpu.py")]
    flags = [f"--build={args.build}", f"--device={args.device}"]
    if args.quick:
        flags.append("--quick")
    trial = "import torch" + ("; torch.cuda.init()" if args.device.startswith("cuda") else "")
    tried = subprocess.run([args.python, "-c", trial], capture_output=True, text=True)
    if tried.returncode == 0:
        flags.append(f"--python={args.python}")
    else:
        reason = tried.stderr.strip().rpartition("\n")[2]
        runner.skipped.append(f"PyTorch's side of the benchmark ({args.python}: {reason})")
    return [Job("benchmark", [*script, *flags], shows_output=True)]


PARTS = {"checks": list_checks, "sanitizer": list_sanitized, "benchmark": list_benchmark}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/gpu/run [BUNDLE]", description=__doc__)
    add = parser.add_argument
    add("--build", type=Path, required=True, help=argparse.SUPPRESS)
    add("--device", default="cuda")
    add("--only", action="append", choices=list(PARTS), help="a part to do; may repeat")
    add("--tests", default="", metavar="REGEX", help="only the tests with such a name")
    add("--quick", action="store_true", help="small sizes, to try this script itself")
    add("--seconds", type=float, default=570, help="for all parts together")
    add("--jobs", type=int, default=min(8, len(os.sched_getaffinity(0))), help="tests at once")
    add("--python", default=sys.executable, help="an interpreter that has PyTorch")
    add("--out", type=Path, default=ROOT / "build/gpu-logs", help="the folder for the logs")
    args = parser.parse_args()
    args.build = args.build.resolve()
    if not shutil.which(args.python):
        parser.error(f"there is no interpreter {args.python}")
    return args


def main() -> int:
    args = parse_arguments()
    args.out.mkdir(parents=True, exist_ok=True)
    parts = [part for part in PARTS if part in (args.only or PARTS)]
    deadline = time.monotonic()
    with tempfile.TemporaryDirectory() as cache:
        runner = Runner(args, cache)
        runner.run(first_step(args), deadline + FIRST_STEP_SECONDS)
        for part in [] if runner.failures else parts:
            deadline += args.seconds * SHARES[part] / sum(SHARES[each] for each in parts)
            runner.run_together(PARTS[part](runner), deadline)
    for what in runner.skipped:
        print(f"Skipped: {what}")
    print(f"Failed: {', '.join(runner.failures)}" if runner.failures else "Nothing has failed.")
    print(f"The logs are in {args.out}")
    return 1 if runner.failures else 0


if __name__ == "__main__":
    sys.exit(main())
