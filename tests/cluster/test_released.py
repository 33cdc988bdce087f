"""What was written against a release keeps working, and what was stored with it opens whole."""

import collections
import json
import platform
import re
import shutil
import subprocess
from xml.etree import ElementTree

import conversation
import interfaces
import pytest
from harness import BUILD, SANITIZED, read_metrics
from released import (
    FOREVER,
    LATER_STEPS,
    MODELS,
    RELEASES,
    SAVED_STEPS,
    describe_abi,
    describe_metrics,
    list_changed_settings,
    list_families,
    query_all,
    training,
)

pytestmark = pytest.mark.parametrize(
    "release", sorted(path for path in RELEASES.iterdir() if path.is_dir()), ids=lambda p: p.name
)


def read_json(path):
    return json.loads(path.read_text())


def list_losses(old, new, place=""):
    """What `old` has and `new` lacks or has otherwise. A new key is no loss."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            loss for key in old for loss in list_losses(old[key], new.get(key), f"{place}/{key}")
        ]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list_losses(dict(enumerate(old)), dict(enumerate(new)), place)
    return [] if old == new else [f"{place} was {old!r} and is {new!r}"]


@pytest.fixture(scope="module")
def abi(tmp_path_factory):
    if SANITIZED or platform.machine() != "x86_64":
        pytest.skip("the baseline is of x86-64, and only the release build describes its types")
    path = tmp_path_factory.mktemp("abi") / "now.abi"
    describe_abi(path)
    describe_abi(path.with_suffix(".whole"), with_private_types=True)
    return path


def find_structs(description):
    """Those that begin with their size, and so may grow."""
    return [
        struct
        for struct in description.iter("class-decl")
        if struct.get("name").startswith("hp_")
        and struct.find("data-member[1]/var-decl[@name='size']") is not None
    ]


def list_fields(description):
    """abidiff takes a new name for harmless, but a program's source has the old one."""
    return {
        struct.get("name"): dict(enumerate(each.get("name") for each in struct.iter("var-decl")))
        for struct in find_structs(description)
    }


def list_versions(description):
    versions = collections.defaultdict(set)
    for symbol in description.iter("elf-symbol"):
        versions[symbol.get("version")].add(symbol.get("name"))
    return versions


def undo_growth(then, now):
    """abidiff's own rule for growth would excuse every other change to such a struct too."""
    earlier = {struct.get("name"): struct for struct in find_structs(then)}
    for struct in find_structs(now):
        old = earlier.get(struct.get("name"), struct)
        for added in struct.findall("data-member")[len(old.findall("data-member")) :]:
            struct.remove(added)
            struct.set("size-in-bits", old.get("size-in-bits"))


def list_members(struct):
    """Each under its offset, name and type. A type's id is a hash of its name."""
    return {
        (
            member.get("layout-offset-in-bits"),
            member[0].get("name"),
            member[0].get("type-id"),
        ): member
        for member in struct.findall("data-member")
    }


def pass_over_hidden_members(then, now, whole):
    """With the private types abidw also drops a member that points to one, if the source file that
    it reads the struct from has that type's definition. Such a member is checked in `whole`."""
    shown = {struct.get("name"): list_members(struct) for struct in find_structs(now)}
    actual = {struct.get("name"): list_members(struct) for struct in find_structs(whole)}
    for struct in find_structs(then):
        name = struct.get("name")
        for key, member in list_members(struct).items():
            if key in actual.get(name, {}) and key not in shown.get(name, {}):
                struct.remove(member)


def list_breaks(old, new):
    then, now = ElementTree.parse(old), ElementTree.parse(new)
    pass_over_hidden_members(then, now, ElementTree.parse(new.with_suffix(".whole")))
    undo_growth(then, now)
    then.write(new.with_suffix(".then"))
    now.write(new.with_suffix(".now"))
    command = ["abidiff", "--no-added-syms", new.with_suffix(".then"), new.with_suffix(".now")]
    done = subprocess.run(command, capture_output=True, text=True)
    return [
        *([done.stdout + done.stderr] if done.returncode != 0 else []),
        *list_losses(list_fields(then), list_fields(now)),
        *(
            f"{name} has joined the released version {version}"
            for version, names in list_versions(then).items()
            for name in list_versions(now)[version] - names
        ),
    ]


def test_the_abi_has_only_grown(release, abi):
    assert list_breaks(release / "libhpclient.abi", abi) == []


@pytest.mark.parametrize(
    ("pattern", "then", "is_break"),
    [
        (r"hp_relu\b", "hp_gone", True),
        (r"(<function-decl name='hp_relu'.*\n).*\n", r"\1", True),  # a parameter less
        (r"(<function-type .*\n) *<parameter .*\n(?= *<return)", r"\1", True),  # hp_destructor's
        (r".*<elf-symbol name='hp_relu'.*\n", "", True),  # as if it had joined the version later
        (r"name='HP_ERROR_FILE' value='4'", "name='HP_ERROR_FILE' value='44'", True),
        (r"<var-decl name='checkpoints'", "<var-decl name='other'", True),  # of a private type
        (r"<var-decl name='warmup'", "<var-decl name='other'", True),
        (
            r"(name='hp_lora_options' size-in-bits=)'128'((?:.*\n){4})(?:.*\n){3}",
            r"\1'64'\2",
            False,
        ),
    ],
)
def test_that_check_tells_a_break_from_growth(release, abi, tmp_path, pattern, then, is_break):
    earlier, count = re.subn(pattern, then, (release / "libhpclient.abi").read_text())
    assert count > 0
    (tmp_path / "earlier.abi").write_text(earlier)
    assert bool(list_breaks(tmp_path / "earlier.abi", abi)) == is_break


def list_new_demands(old, new, place=""):
    """The parameters that a function has gained without a default."""
    for name, now in new.items():
        if isinstance(now, dict) and name in old:
            yield from list_new_demands(old[name], now, f"{place}/{name}")
        elif isinstance(now, dict) and list(now) == ["at"]:
            yield f"{place}/{name}"


def test_flags_constants_fields_and_python_names_are_all_still_there(release):
    then, now = read_json(release / "interfaces.json"), interfaces.list_all()
    assert interfaces.list_protocol_breaks(then.pop("protocol"), now["protocol"]) == []
    assert list_losses(then, now) == []
    assert list(list_new_demands(then["python"], now["python"])) == []

    del then["python"]["hpclient"]["Group"]["reduce"]["root"]
    assert list(list_new_demands(then["python"], now["python"])) == ["/hpclient/Group/reduce/root"]


@pytest.mark.parametrize("name", MODELS)
def test_a_checkpoint_has_its_weights_and_trains_on_as_it_did(cluster, release, name):
    expected = read_json(release / name / "expected.json")
    out = cluster.folder / "out"
    shutil.copytree(release / name / "checkpoints", out / "checkpoints")
    cluster.start("hpctl", "checkpoint", "verify", out).expect(0)
    flags = ["--out", out, "--metrics", cluster.metrics]
    cluster.start(*training(release, name, SAVED_STEPS), *flags).expect(0)
    [only] = read_metrics(cluster.metrics)
    assert only["weights_hash"] == expected["weights_hash"]

    cluster.start(*training(release, name, SAVED_STEPS + LATER_STEPS), *flags).expect(0)
    for step, then in zip(read_metrics(cluster.metrics)[1:-1], expected["later"], strict=True):
        assert {key: step[key] for key in then} == pytest.approx(then, rel=1e-5)
    assert list_losses(expected["metrics"], describe_metrics(cluster.metrics)) == []
    # A setting that had another name now would no longer be compared.
    assert list_changed_settings(cluster, release / name, out) == []

    # The checkpoint that this release has written resumes in its turn.
    last = read_metrics(cluster.metrics)[-1]
    run = cluster.start(*training(release, name, SAVED_STEPS + LATER_STEPS), *flags)
    run.expect(0, f"resuming after step {SAVED_STEPS + LATER_STEPS} ")
    assert read_metrics(cluster.metrics)[-1]["weights_hash"] == last["weights_hash"]


def test_a_program_cannot_record_a_name_that_the_first_releases_metrics_have(cluster, release):
    step, last = read_json(RELEASES / "0.1.0/gpt2/expected.json")["metrics"]
    for name in {*step, *last, "skipped"} - {"val_loss"}:
        run = cluster.start(BUILD / "tests/cluster/fragile_worker", RECORDED=name)
        run.expect(1, f"the metrics use the name {name} themselves")


def test_a_database_gives_the_answers_that_it_gave(cluster, release):
    state = shutil.copytree(release / "state", cluster.folder / "state")
    page = cluster.start_daemon_with_page("--state-dir", state, *FOREVER)
    assert list_losses(read_json(release / "prometheus.json"), list_families(page)) == []
    assert list_losses(read_json(release / "queries.json"), query_all(cluster)) == []


def test_hpd_answers_a_recorded_job_as_it_did(cluster, release):
    cluster.start_daemon("--lease", 600)
    lines = map(json.loads, (release / "conversation.jsonl").read_text().splitlines())
    for then, now in conversation.replay(lines, cluster.address):
        assert list_losses(then, now) == []
    [job] = cluster.query("jobs")
    assert (job["state"], job["steps_done"]) == ("finished", 1)
