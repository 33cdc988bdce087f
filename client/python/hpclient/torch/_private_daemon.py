"""Starts an hpd for one job. It lives where hpctl looks for private daemons, and ends by itself."""

import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._errors import Error
from .._library import find_program

# Kept so that they can be reaped, and so that Python does not warn of them.
_started: list["subprocess.Popen[str]"] = []


class KeyPair(NamedTuple):
    secret: str
    public: str


class PrivateDaemon(NamedTuple):
    endpoint: str
    server_key: str  # the public one


def _make_folder() -> Path:
    runtime = Path(os.environ.get("XDG_RUNTIME_DIR", ""))
    is_ours = runtime.is_absolute() and runtime.exists() and runtime.stat().st_uid == os.geteuid()
    root = runtime / "hpd-private" if is_ours else Path(f"/tmp/hpd-private-{os.geteuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    found = root.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise Error(
            f"{root} is not a folder that only you can use; remove it, or set XDG_RUNTIME_DIR"
        )
    return Path(tempfile.mkdtemp(prefix="", dir=root))


def _write_key(path: Path) -> str:
    """Returns the public one."""
    made = subprocess.run([find_program("hpctl"), "keygen", path], capture_output=True, text=True)
    if made.returncode != 0:
        raise Error(made.stderr.strip())
    return made.stdout.strip()


def make_key() -> KeyPair:
    """A rank's key for a private hpd. No file of it is left."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "key"
        public = _write_key(path)
        return KeyPair(secret=path.read_text().split()[-1], public=public)


def _start_in(folder: Path, keys: Path, address: str, admitted: Sequence[str]) -> PrivateDaemon:
    server_key = _write_key(keys / "server")
    (keys / "authorized").write_text("".join(f"pytorch user {key}\n" for key in admitted))
    host = f"tcp://[{address}]" if ":" in address else f"tcp://{address}"
    command = [find_program("hpd"), "--transient"]
    command += [f"--listen=ipc://{folder}/hpd.sock", f"--listen={host}:*"]
    command += [f"--server-key={keys}/server", f"--authorized-keys={keys}/authorized"]
    # In a session of its own it outlives a signal to rank 0, and can tell the others of that.
    daemon = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"HP_LOG": "info"},
        start_new_session=True,
    )
    _started[:] = [earlier for earlier in _started if earlier.poll() is None] + [daemon]
    assert daemon.stderr
    line = "it has ended without a word"
    with daemon.stderr as log:
        for line in log:
            if listening := re.search(r"listening on tcp://.*:(\d+)$", line):
                return PrivateDaemon(endpoint=f"{host}:{listening[1]}", server_key=server_key)
    raise Error(line.strip())


def start_private_daemon(address: str, admitted: Sequence[str]) -> PrivateDaemon:
    """It listens on a free port of `address`, for the owners of the public keys `admitted`."""
    folder = _make_folder()
    try:
        with tempfile.TemporaryDirectory(dir=folder) as keys:
            return _start_in(folder, Path(keys), address, admitted)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
