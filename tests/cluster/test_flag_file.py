"""hptrain's flags in a file: --config, and the file that a run writes."""

import shutil

import pytest
from harness import TEXT, read_metrics

USUAL = "model = model\ndata = my text.txt\nmetrics = metrics.jsonl\nglobal-batch = 2\n"


@pytest.fixture(autouse=True)
def inputs(cluster):
    cluster.model()
    shutil.copy(TEXT, cluster.folder / "my text.txt")


def configured(cluster, text, *flags):
    (cluster.folder / "run.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
    return cluster.start("hptrain", *flags, "--config", "run.conf")


def result(cluster, run):
    run.expect(0)
    last = read_metrics(cluster.metrics)[-1]
    return last["steps"], last["weights_hash"]


def by_flags(cluster, *flags):
    usual = cluster.hptrain("--micro-batch", 2, "--global-batch", 2, *flags)
    return result(cluster, cluster.start(*usual))


def test_a_file_gives_what_its_flags_would_however_it_is_saved(cluster):
    expected = by_flags(cluster, "--steps", 3, "--seq-len", 8, "--no-shuffle")
    clean = USUAL + "steps = 3\nseq-len = 8\nno-shuffle = true\nbytes = false\nno-save = true\n"
    typed = (
        USUAL + '# Mine\n\n  Steps: 3 ; few\nseq_len="8" # short\n--no-shuffle = TRUE\nno-save=true'
    )
    for text in [
        clean,
        typed,
        typed.replace("\n", "\r\n").encode("utf-8-sig"),
        clean.encode("utf-16"),
    ]:
        assert result(cluster, configured(cluster, text)) == expected


def test_the_command_line_overrides_the_file(cluster):
    expected = by_flags(cluster, "--steps", 2, "--lr", 0.01)
    text = USUAL + "data = absent.txt\nepochs = 9\nlr = 0.5\nout = out\nkeep = 1\n"
    flags = ["--steps", 2, "--lr", 0.01, "--data", TEXT, "--no-save"]
    assert result(cluster, configured(cluster, text, *flags)) == expected
    assert not (cluster.folder / "out").exists()


def test_a_path_may_begin_at_home(cluster):
    text = USUAL.replace("my text", "~/my text") + "steps = 1\nout = ~/out\n"
    (cluster.folder / "run.conf").write_text(text + "sample = 1\nprompt = ~/x\n")
    run = cluster.start("hptrain", "--config", "run.conf", HOME=cluster.folder).expect(0)
    assert (cluster.folder / "out/hptrain.conf").exists()
    assert run.out.startswith("~/x")


def test_a_mistake_is_named_with_its_line(cluster):
    for line, message in [
        ("rate = 1", 'there is no setting "rate"; hptrain --help'),
        ("config = other.conf", 'there is no setting "config"'),
        ("steps = many", "steps takes a whole number from 1"),
        ("model = other", "model was set on line 1 already"),
        ("--steps 3", "write NAME = VALUE"),
        ('prompt = "open', "prompt needs a closing quote"),
        ('prompt = "a" b', "prompt needs a closing quote"),
        ("prompt = 'a'", "prompt needs a value, without quotes or in double ones"),
    ]:
        configured(cluster, USUAL + line).expect(2, f"run.conf, line 5: {message}")
    configured(cluster, "lr = 1", "sample").expect(2, "hptrain sample --help")
    cluster.start("hptrain", "--config", "absent.conf").expect(2, "cannot open absent.conf")


@pytest.mark.parametrize("out", [["--out", "a #b"], []])
def test_a_runs_own_file_resumes_and_repeats_it_from_any_folder(cluster, out):
    prompt = ' "Hi" #1;\t\\n\\\n' + "x" * 5000
    flags = ["--steps", 2, "--schedule", "constant", "--sample", 2, "--prompt", prompt, *out]
    first = configured(cluster, USUAL + "no-shuffle = true\n", *flags)
    expected = result(cluster, first)
    [written] = cluster.folder.rglob("hptrain.conf")
    (cluster.folder / "elsewhere").mkdir()

    def rerun(*more):
        options = {"cwd": cluster.folder / "elsewhere"}
        return cluster.start("hptrain", "--config", written, *more, options=options)

    again = rerun("--out", "again")
    assert result(cluster, again) == expected
    assert "resuming" not in again.err
    assert again.out == first.out
    assert again.out.startswith(prompt)
    before = written.read_text()
    rerun("--lr", 0.5).expect(1, "--lr")
    assert written.read_text() == before
    longer = by_flags(cluster, "--steps", 4, "--schedule", "constant", "--no-shuffle")
    assert result(cluster, rerun("--steps", 4).expect(0, "resuming after step 2")) == longer
    assert written.read_text() == before.replace("steps = 2", "steps = 4")


def test_the_file_of_a_moved_run_does_not_start_over_in_the_old_place(cluster):
    configured(cluster, USUAL, "--steps", 2, "--out", "old").expect(0)
    (cluster.folder / "old").rename(cluster.folder / "new")
    command = ["hptrain", "--config", "new/hptrain.conf", "--steps", 3]
    cluster.start(*command).expect(2, "give --out new to resume this run")
    assert not (cluster.folder / "old").exists()
    cluster.start(*command, "--out", "new").expect(0, "resuming after step 2")
    cluster.start(*command).expect(0)
