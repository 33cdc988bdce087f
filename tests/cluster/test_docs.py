"""The manual's examples compile or run, and what it names exists."""

import re
import shlex
import subprocess
import sys
from dataclasses import dataclass

import interfaces
import pytest
from folders import FOLDERS
from harness import BUILD, ROOT, TEXT
from serving import make_model

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# What the pages' C takes for granted.
SURROUNDINGS = """
#include <hp/hp.h>
#include <stdio.h>
#include <stdlib.h>
hp_ctx *c; hp_module *model; hp_optimizer *optimizer; hp_trainer *trainer; hp_step_report report;
hp_tensor x, y, q, k, v, batch; int64_t count, steps, micro_batches;
void *payload, *values, *weights;
hp_function f; hp_module *build_model(hp_ctx *);
static hp_tensor summed_loss(hp_ctx *, void *, int64_t, int64_t, int64_t *);
static hp_tensor summed_loss(hp_ctx *a, void *b, int64_t d, int64_t e, int64_t *g) { return NULL; }
"""

# Their commands are for other hosts, for a GPU, or for launchers that test_other_launchers.py has.
NOT_FOR_ONE_HOST = re.compile(
    r"tcp://|ENDPOINT|sudo|ssh|keygen|hpctl top|^\$ hpctl|sbatch|cuda", re.M
)


@dataclass
class Block:
    page: str
    text: str

    @property
    def lines(self):
        """Of a session at a console, only the commands."""
        joined = self.text.replace("\\\n", "")
        return re.findall(r"^\$ (.*)", joined, re.MULTILINE) or joined.splitlines()


def find_blocks(*languages):
    return [
        Block(page.name, text)
        for page in PAGES
        for language, text in FENCED.findall(page.read_text())
        if language in languages
    ]


def for_each(blocks):
    return pytest.mark.parametrize("block", blocks, ids=lambda block: block.page)


def read_prose(page):
    return FENCED.sub("", page.read_text())


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_prose(page)):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in list_anchors(target), f"{page.name}: {path}#{anchor}"


def test_every_source_file_that_is_named_exists():
    named = {
        path for page in PAGES for path in re.findall(r"`(\w+/[\w/]+\.[ch])`", read_prose(page))
    }
    assert "train/step.c" in named
    folders = ["", "client", "client/include", "client/tools", "tests/unit"]
    starts = [ROOT / folder for folder in folders]
    assert {path for path in named if not any((start / path).exists() for start in starts)} == set()


def test_every_function_and_variable_that_is_named_exists():
    name = re.compile(r"\b(?:hp|HP)_\w*[^\W_]\b")
    folders = [ROOT / top for top in ["client", "common", "daemon", "deploy"]]
    kinds = {".c", ".h", ".py", ".txt", ".service", ".sbatch"}
    sources = [path for top in folders for path in top.rglob("*") if path.suffix in kinds]
    for_contributors = ["unit/CMakeLists.txt", "unit/support/gpu.c", "unit/test_op_devices.c"]
    sources += [ROOT / "tests" / path for path in ["cluster/harness.py", *for_contributors]]
    known = {found for path in sources for found in name.findall(path.read_text(errors="replace"))}
    assert {found for page in PAGES for found in name.findall(page.read_text())} <= known


@for_each([block for block in find_blocks("c") if block.page != "contributing.md"])
def test_c_compiles(block):
    definition = re.compile(r"^static (?:.*,\n)*.*(?:;|\{\n(?:.*\n)*?\})$", re.MULTILINE)
    functions = "\n".join(definition.findall(block.text))
    source = f"{SURROUNDINGS}{functions}\nvoid example(void) {{ {definition.sub('', block.text)} }}"
    flags = ["-std=c11", "-Wall", "-Wno-unused", "-Werror", "-fsyntax-only"]
    subprocess.run(
        ["cc", *flags, f"-I{ROOT}/client/include", "-xc", "-"], input=source, text=True, check=True
    )


@for_each([block for block in find_blocks("c") if block.page == "contributing.md"])
def test_the_contributors_page_quotes_the_source(block):
    sources = [ROOT / "client/ops/cumsum.c", ROOT / "client/include/hp/ops.h"]
    assert any(block.text in path.read_text() for path in sources)


def test_every_flag_in_a_command_exists():
    flags = interfaces.list_flags()
    for line in (line for block in find_blocks("sh", "console") for line in block.lines):
        command = None
        for word in shlex.split(re.sub(r'=?"(hp[^"]*)"', r" \1", line), comments=True):
            program = word.rpartition("/")[2]
            if program in flags or f"{command} {word}" in flags:
                command = program if program in flags else f"{command} {word}"
            elif word == "--":
                command = None
            elif command and re.match("--?[a-z]", word):
                assert word.partition("=")[0] in flags[command], line


def lay_out_checkout(cluster):
    """The pages' files and placeholders, with a small model for each."""
    folder = cluster.folder / "checkout"
    for parent in ["client/examples", "tests/bench/workloads", "build"]:
        (folder / parent).mkdir(parents=True)
    model = cluster.model(n_embd=8, n_positions=16)
    for name in ["MODEL", "DIR", "client/examples/small-gpt"]:
        (folder / name).symlink_to(model)
    for name in ["smol", "SmolLM2-135M-Instruct"]:
        (folder / name).symlink_to(FOLDERS / "smollm")
    for name in ["FILE", "book.txt", "README.md"]:
        (folder / name).symlink_to(TEXT)
    for name in ["notes.jsonl", "other.jsonl"]:
        (folder / name).write_text('{"prompt": "Two and two", "completion": " four"}\n' * 99)
    (folder / "tests/bench/workloads/small").symlink_to(ROOT / "tests/bench/workloads/small")
    (folder / "helper").symlink_to(make_model(cluster))
    (folder / "HuggingFaceTB").mkdir()
    (folder / "HuggingFaceTB/SmolLM2-135M-Instruct").symlink_to(folder / "helper")
    turns = '[{"role": "user", "content": "Two and two"}, {"role": "assistant", "content": "Four"}]'
    (folder / "chats.jsonl").write_text(f'{{"messages": {turns}}}\n' * 99)
    (folder / "build/mine").symlink_to(BUILD)
    return folder


def list_own_commands(block):
    """Without those that install or build, which test_package.py and test_wheel.py try."""
    preparing = re.compile(r"deploy/|tests/|cmake |curl |pip |cc |PYTHON|.*\./worker")
    lines = [line for line in block.lines if not preparing.match(line)]
    return [] if NOT_FOR_ONE_HOST.search(block.text) else lines


@for_each([block for block in find_blocks("sh", "console") if list_own_commands(block)])
def test_commands_run(cluster, block):
    if not re.search("hpctl run|^hptrain", "\n".join(block.lines), re.MULTILINE):
        pytest.skip("it runs none of our programs")
    cluster.start_daemon()
    script = "\n".join(list_own_commands(block))
    options = {"cwd": lay_out_checkout(cluster)}
    run = cluster.start("bash", "-ec", script, options=options, HP_DAEMON=cluster.address).expect(0)
    hashes = re.findall(r"weights_hash (\w+)", run.out + run.err)
    if "kill -9" in script:
        assert "killed by SIGKILL" in run.err
        assert len(hashes) == 2
        assert hashes[0] == hashes[1]


@for_each(find_blocks("python"))
def test_python_compiles_and_that_for_numpy_runs(cluster, block):
    compile(block.text, block.page, "exec")
    if "numpy" in block.text:
        assert (
            cluster.launch(4, sys.executable, "-c", block.text).expect(0).out.count("[0, 2]") == 4
        )
