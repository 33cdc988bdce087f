"""The checks of the tree's structure find what they are for, and the tree passes them."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from call_cycles import call_graph
from cycles import describe_cycles
from layers import find_objections


def write_tree(root, includes):
    for path, header in includes.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f'#include "{header}"\n')


@pytest.mark.parametrize(
    ("path", "header", "reason"),
    [
        ("client/device/cpu.c", "kernels/family.h", "outside what this part may use"),
        ("client/data/dataset.c", "hp/checkpoint.h", "the later layer checkpoint"),
        ("client/optim/sgd.c", "common/program/log.h", "must not print or exit"),
        ("client/train/recovery/recovery.c", "tensor/tensor.h", "knows no tensors"),
        ("client/train/recovery/recovery.c", "hp/trainer.h", "knows no tensors"),
        ("client/misc/things.c", "runtime/context.h", "is in no layer"),
        ("daemon/core/vote.c", "common/clock.h", "free of I/O"),
    ],
)
def test_a_forbidden_include_is_named(tmp_path, path, header, reason):
    write_tree(tmp_path, {path: header})
    [objection] = find_objections(tmp_path)
    assert objection.startswith(path)
    assert reason in objection


@pytest.mark.parametrize(
    ("folder", "prefix"),
    [
        ("client/comm", "comm"),
        ("client/tools/hpctl", "hpctl"),
        ("common", "common"),
        ("daemon", "daemon"),
    ],
)
def test_folders_may_include_each_other_in_a_chain_but_not_in_a_cycle(tmp_path, folder, prefix):
    write_tree(tmp_path, {f"{folder}/x.c": f"{prefix}/a/x.h", f"{folder}/a/x.c": f"{prefix}/b/x.h"})
    assert find_objections(tmp_path) == []
    write_tree(tmp_path, {f"{folder}/b/x.c": f"{prefix}/x.h"})
    [objection] = find_objections(tmp_path)
    assert objection.count(" includes ") == 3
    assert f"{folder}/b/x.c includes {prefix}/x.h" in objection


def test_files_that_call_each_other_are_named(tmp_path):
    (tmp_path / "daemon").mkdir()
    (tmp_path / "CMakeCache.txt").write_text(f"hpd_SOURCE_DIR:STATIC={tmp_path}\n")
    commands = []
    for own, other in ("ab", "ba"):
        source = tmp_path / f"daemon/{own}.c"
        source.write_text(f"void {other}(void); void {own}(void) {{ {other}(); }}")
        commands.append({"file": str(source), "command": f"cc -o daemon/{own}.o -c {source}"})
        subprocess.run(commands[-1]["command"].split(), cwd=tmp_path, check=True)
    (tmp_path / "compile_commands.json").write_text(json.dumps(commands))
    [cycle] = describe_cycles(call_graph(tmp_path))
    assert "daemon/a.c -> daemon/b.c: b" in cycle
    assert "daemon/b.c -> daemon/a.c: a" in cycle


def test_no_files_of_the_build_call_each_other_in_a_cycle():
    graph = call_graph(Path(os.environ["BUILD_DIR"]))
    assert "daemon/main.c" in graph
    assert "\n".join(describe_cycles(graph)) == ""
