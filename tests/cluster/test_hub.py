"""Models by their names on the hub, which here is a mock on loopback."""

import fcntl
import json
import re
import shutil
import signal
import threading

import pytest
from harness import BUILD, ENDLESS, PATIENCE, ROOT, SANITIZED, TEXT, read_metrics, wait_until
from mock_hub import MockHub, checksum, read_files, url_of

FOLDERS = ROOT / "tests/parity/goldens/folders"
FILES = read_files(FOLDERS / "smollm")
NAME = "acme/tiny"
WEIGHTS = "model.safetensors"
BLOB = checksum(WEIGHTS, FILES[WEIGHTS])
HALF = len(FILES[WEIGHTS]) // 2
# The same model, but for the last weight.
OTHER_FILES = FILES | {WEIGHTS: FILES[WEIGHTS][:-4] + bytes(4)}
SMALL = ["--seq-len", 8, "--micro-batch", 1, "--global-batch", 2, "--val-samples", 0]


@pytest.fixture
def hub(cluster):
    mock = MockHub()
    mock.commit = mock.push(NAME, FILES)
    mock.cache = cluster.folder / "huggingface/hub/models--acme--tiny"
    del cluster.environment["HF_HUB_OFFLINE"]
    cluster.environment |= {"HF_ENDPOINT": mock.url + "/", "no_proxy": "*"}
    yield mock
    mock.close()


def sample(cluster, *flags, model=NAME, **variables):
    return cluster.start(
        "hptrain", "sample", "--model", model, "--max-tokens", 4, *flags, **variables
    )


def training(cluster, *flags):
    return cluster.hptrain("--model", NAME, *SMALL, "--steps", 2, *flags)


def final_hash(cluster):
    return read_metrics(cluster.metrics)[-1]["weights_hash"]


def on_weights(hub, action):
    """Has `action` answer the requests for the weights' bytes, unless it returns False."""
    hub.interfere = lambda handler, request: (
        request.has_body and request.file == WEIGHTS and action(handler, request) is not False
    )


def hold_weights(hub):
    """The first download stands still halfway, until the event is set."""
    release = threading.Event()

    def send_in_halves(handler, request):
        hub.interfere = lambda *_: False
        handler.send_file(request, FILES[WEIGHTS], HALF)
        release.wait(PATIENCE)
        handler.wfile.write(FILES[WEIGHTS][HALF:])

    on_weights(hub, send_in_halves)
    return release


def await_half(cache):
    partial = cache / f"blobs/{BLOB}.incomplete"
    wait_until(lambda: partial.exists() and partial.stat().st_size == HALF)


def offsets_of_weights(hub):
    return [each.first_byte for each in hub.requests if each.has_body and each.file == WEIGHTS]


@pytest.mark.parametrize("folder", ["smollm", "llama3"])
def test_a_model_comes_into_the_hubs_cache_with_only_the_files_that_are_read(cluster, hub, folder):
    files = read_files(FOLDERS / folder)
    unread = dict.fromkeys(["README.md", "pytorch_model.bin", "vocab.json", "a.safetensors"], b"x")
    commit = hub.push(NAME, files | unread)
    expected = sample(cluster, model=FOLDERS / folder).expect(0).out
    assert not hub.requests
    assert sample(cluster).expect(0, commit).out == expected
    assert hub.downloads() == sorted(files)
    assert (hub.cache / "refs/main").read_text() == commit
    snapshot = hub.cache / "snapshots" / commit
    assert read_files(snapshot) == files
    for file, contents in files.items():
        assert str((snapshot / file).readlink()) == f"../../blobs/{checksum(file, contents)}"
    hub.requests.clear()
    sample(cluster, "--revision", commit).expect(0)
    assert not hub.requests
    sample(cluster).expect(0)
    assert {(each.method, each.file) for each in hub.requests} == {("HEAD", "config.json")}


def test_weights_are_fetched_only_if_they_can_be_used(cluster, hub):
    cluster.start("hptrain", "tokenize", "--model", NAME, "--data", TEXT).expect(0)
    sample(cluster, "--from-scratch").expect(0)
    hub.push("acme/bert", FILES | {"config.json": b'{"model_type": "bert"}'})
    sample(cluster, model="acme/bert").expect(1, 'model_type is "bert"')
    assert WEIGHTS not in hub.downloads()


def test_another_revision_shares_the_blobs_that_are_the_same(cluster, hub):
    commit = hub.push(NAME, OTHER_FILES, "refs/pr/1")
    sample(cluster).expect(0, hub.commit)
    hub.requests.clear()
    sample(cluster, "--revision", "refs/pr/1").expect(0, commit)
    assert hub.downloads() == [WEIGHTS]
    assert (hub.cache / "refs/refs/pr/1").read_text() == commit


def test_the_cache_is_where_the_variables_say(cluster, hub):
    home = {"HF_HOME": "", "HOME": cluster.folder, "XDG_CACHE_HOME": ""}
    for variables, cache in [
        (home, ".cache/huggingface/hub"),
        (home | {"XDG_CACHE_HOME": cluster.folder / "xdg"}, "xdg/huggingface/hub"),
        ({"HOME": cluster.folder, "HF_HUB_CACHE": "~/models"}, "models"),
    ]:
        sample(cluster, **variables).expect(0)
        assert (cluster.folder / cache / "models--acme--tiny/refs/main").exists()


def test_the_cache_serves_offline_and_when_the_hub_is_away(cluster, hub):
    sample(cluster, HF_HUB_OFFLINE=1).expect(1, "there is no folder acme/tiny", "HF_HUB_OFFLINE")
    assert not hub.requests
    expected = sample(cluster).expect(0).out
    shutil.rmtree(hub.cache / ".no_exist")  # which huggingface_hub would not have written
    hub.requests.clear()
    assert sample(cluster, HF_HUB_OFFLINE="True").expect(0).out == expected
    assert not hub.requests
    hub.interfere = lambda handler, _: handler.hang_up()
    away = sample(cluster).expect(0, "as the cache has it")
    assert away.out == expected
    assert away.err.count("warning") == 1
    (hub.cache / "blobs" / BLOB).unlink()
    sample(cluster, HF_HUB_OFFLINE=1).expect(1, f"does not have its {WEIGHTS}")


def test_a_file_that_a_mirror_lacks_for_now_is_asked_for_again(cluster, hub):
    hub.interfere = lambda handler, request: request.file == WEIGHTS and not handler.answer(404)
    sample(cluster).expect(1, f"has no {WEIGHTS}")
    hub.interfere = lambda *_: False
    sample(cluster).expect(0)


def test_the_token_goes_to_the_hub_alone(cluster, hub):
    hub.token = "hf_secret"
    sample(cluster).expect(1, NAME, "gated", "set HF_TOKEN")
    refused = [
        sample(cluster, HF_TOKEN="hf_wrong").expect(1, NAME, "gated"),
        sample(cluster, HF_TOKEN="hf_two\r\nhf_lines").expect(1, "HF_TOKEN should hold a token"),
    ]
    run = cluster.start(*training(cluster, "--out", "out"), HF_TOKEN=" hf_secret\n", HP_LOG="debug")
    run.expect(0)
    stored = [each for each in hub.requests if each.is_for_storage]
    assert stored
    assert not any(each.authorization for each in stored)
    assert not any("hf_" in each.err + each.out for each in [run, *refused])
    files = [path for path in cluster.folder.rglob("*") if path.is_file()]
    assert not any(b"hf_secret" in path.read_bytes() for path in files)
    shutil.rmtree(hub.cache)
    (cluster.folder / "huggingface/token").write_bytes(b"\xef\xbb\xbfhf_secret\r\n")
    sample(cluster).expect(0)


def test_what_is_missing_is_named(cluster, hub):
    sample(cluster, model="models/typo").expect(
        1, "there is no folder models/typo", "no such model"
    )
    sample(cluster, "--revision", "v9").expect(1, NAME, "no revision v9")
    hub.push(NAME, {file: FILES[file] for file in FILES if file != WEIGHTS})
    sample(cluster).expect(1, NAME, f"has no {WEIGHTS}")
    sharded = read_files(FOLDERS / "llama3")
    del sharded["model-00002-of-00003.safetensors"]
    hub.push(NAME, sharded)
    sample(cluster).expect(1, NAME, "has no model-00002-of-00003.safetensors")
    hub.push(NAME, {"README.md": b""})
    sample(cluster).expect(1, NAME, "has no config.json")


def test_a_path_that_is_no_name_and_a_folder_that_exists_never_reach_the_hub(cluster, hub):
    cluster.model("tuned")
    for path in [
        "tuned/adapter",
        "./acme/tiny",
        "acme/tiny/",
        "a/b/c",
        "tiny",
        "../tiny",
        "my models/tiny",
    ]:
        sample(cluster, model=path).expect(1, f"cannot open the model folder {path}")
    sample(cluster, "--revision", "../../x").expect(2, "--revision takes a branch")
    sample(cluster, HF_ENDPOINT="127.0.0.1").expect(1, "HF_ENDPOINT has to begin with")
    shutil.copytree(FOLDERS / "smollm", cluster.folder / NAME)
    sample(cluster).expect(0)
    sample(cluster, "--revision", "main").expect(2, "acme/tiny is a folder here")
    assert not hub.requests


def test_no_name_from_the_server_leads_out_of_the_cache(cluster, hub):
    index = json.dumps({"weight_map": {"a": "../../../../../x.safetensors"}}).encode()
    hub.push(NAME, read_files(FOLDERS / "llama3") | {f"{WEIGHTS}.index.json": index})
    sample(cluster).expect(1, "x.safetensors", "not in its folder")
    shutil.rmtree(hub.cache)
    for commit, etag, message in [
        ("../../../../x", BLOB, "tells no commit"),
        (hub.commit, "../../../../x", "config.json: 127.0.0.1"),
    ]:
        headers = {"X_Repo_Commit": commit, "ETag": etag}
        hub.interfere = lambda handler, _, sent=headers: not handler.answer(200, b"{}", **sent)
        sample(cluster).expect(1, message, "is HF_ENDPOINT a hub?")
    assert not list(cluster.folder.rglob("x*"))


def test_a_download_goes_on_through_cuts_and_a_busy_server(cluster, hub):
    step = len(FILES[WEIGHTS]) // 7 + 1

    def send_little(handler, request):
        if len(offsets_of_weights(hub)) == 2:
            handler.answer(503, b"Busy")
        else:
            handler.send_file(request, FILES[WEIGHTS], step)

    on_weights(hub, send_little)
    sample(cluster).expect(0)
    assert offsets_of_weights(hub) == [step * each for each in [0, 1, 1, 2, 3, 4, 5, 6]]


def test_a_download_that_stalls_is_begun_again_where_it_stands(cluster, hub):
    release = hold_weights(hub)
    sample(cluster, HF_HUB_DOWNLOAD_TIMEOUT=1).expect(0)
    release.set()
    assert offsets_of_weights(hub)[:2] == [0, HALF]


def test_a_file_that_is_cut_off_is_named_and_the_next_run_resumes_it(cluster, hub):
    def send_first_half(handler, request):
        handler.send_file(request, FILES[WEIGHTS], HALF - request.first_byte)

    on_weights(hub, send_first_half)
    sample(cluster).expect(1, NAME, WEIGHTS, f"after {HALF} of {len(FILES[WEIGHTS])} bytes")
    assert not (hub.cache / "refs").exists()
    hub.interfere = lambda *_: False
    hub.requests.clear()
    sample(cluster).expect(0)
    assert hub.downloads() == [WEIGHTS]
    assert offsets_of_weights(hub) == [HALF]


def test_a_file_that_only_the_host_behind_a_redirect_denies_is_not_taken_for_absent(cluster, hub):
    hub.push(NAME, FILES | {"chat_template.jinja": b"{{ messages[0].content }}"})

    def resolve_without_checksum(handler, request):
        if request.file != "chat_template.jinja":
            return False
        if request.is_for_storage:
            handler.answer(404)
        else:
            place = url_of(hub.storage) + handler.path
            handler.answer(307, Location=place, X_Repo_Commit=hub.models[NAME]["main"])
        return True

    hub.interfere = resolve_without_checksum
    sample(cluster).expect(1, "chat_template.jinja", "HTTP 404")
    hub.interfere = lambda *_: False
    sample(cluster).expect(0)
    assert "chat_template.jinja" in hub.downloads()


@pytest.mark.skipif(SANITIZED, reason="it preloads a library")
def test_without_locks_a_download_leaves_that_of_another_process_alone(cluster, hub):
    others = hub.cache / f"blobs/{BLOB}.incomplete"
    others.parent.mkdir(parents=True)
    others.write_bytes(FILES[WEIGHTS][:HALF])
    sample(cluster, LD_PRELOAD=BUILD / "tests/cluster/libsystem_shim.so", NO_FLOCK=1).expect(0)
    assert others.read_bytes() == FILES[WEIGHTS][:HALF]
    assert (hub.cache / "blobs" / BLOB).read_bytes() == FILES[WEIGHTS]


@pytest.mark.parametrize("fault", ["wrong start", "too long", "no ranges"])
def test_a_partial_file_that_cannot_be_used_is_replaced(cluster, hub, fault):
    (hub.cache / "blobs").mkdir(parents=True)
    (hub.cache / f"blobs/{BLOB}.incomplete").write_bytes(
        bytes(HALF * 3 if fault == "too long" else HALF)
    )
    if fault == "no ranges":
        on_weights(hub, lambda handler, _: handler.answer(200, FILES[WEIGHTS]))
    sample(cluster).expect(0)
    assert (hub.cache / "blobs" / BLOB).read_bytes() == FILES[WEIGHTS]


@pytest.mark.parametrize("file", [WEIGHTS, "tokenizer.json"])
def test_a_file_with_a_wrong_checksum_is_named_and_not_kept(cluster, hub, file):
    hub.interfere = lambda handler, request: (
        request.has_body and request.file == file and not handler.answer(200, FILES[file][::-1])
    )
    right = checksum(file, FILES[file])
    sample(cluster).expect(1, NAME, file, checksum(file, FILES[file][::-1]), right)
    assert not list(hub.cache.glob(f"blobs/{right}*"))


def test_a_blob_that_huggingface_hub_is_writing_is_waited_for(cluster, hub):
    lock = hub.cache.parent / f".locks/{hub.cache.name}/{BLOB}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        run = sample(cluster)
        wait_until(lambda: any(each.file == WEIGHTS for each in hub.requests))
        (hub.cache / "blobs" / BLOB).write_bytes(FILES[WEIGHTS])
    run.expect(0)
    assert WEIGHTS not in hub.downloads()


def test_a_large_file_shows_its_progress(cluster, hub):
    hub.push(NAME, FILES | {"tokenizer.json": FILES["tokenizer.json"].ljust(2 << 20)})
    sample(cluster).expect(0, "[################] tokenizer.json  2.0 MiB of 2.0 MiB")


def test_a_host_downloads_once_and_trains_as_from_a_folder(cluster, hub):
    cluster.start(*training(cluster, "--model", FOLDERS / "smollm")).expect(0)
    expected = final_hash(cluster)
    cluster.launch(3, *training(cluster)).expect(0)
    assert final_hash(cluster) == expected
    assert hub.downloads() == sorted(FILES)


def test_hosts_get_one_commit_of_a_moving_branch_and_outwait_a_slow_download(cluster, hub):
    """The timeout has passed once it has ended a job that began later."""
    cluster.start_daemon()
    release = hold_weights(hub)
    hold = hub.interfere

    def move_branch(handler, request):
        if "/contents/" in handler.path:
            hub.push(NAME, OTHER_FILES)
        return hold(handler, request)

    hub.interfere = move_branch
    workers = [
        cluster.start_worker(rank, 2, *training(cluster), HF_HUB_CACHE=f"host{rank}", HP_TIMEOUT=3)
        for rank in range(2)
    ]
    wait_until(lambda: list(cluster.folder.glob(f"host?/*/blobs/{BLOB}")))
    lonely = cluster.start_worker(0, 2, *training(cluster), job="later", HP_TIMEOUT=4)
    lonely.expect(1, "HP_TIMEOUT")
    release.set()
    for rank, worker in enumerate(workers):
        worker.expect(0)
        snapshots = cluster.folder.glob(f"host{rank}/*/snapshots/*")
        assert [each.name for each in snapshots] == [hub.commit]


def test_a_worker_may_name_a_copy_of_the_hubs_model(cluster, hub):
    cluster.start_daemon()
    models = [FOLDERS / "smollm", NAME]
    workers = [
        cluster.start_worker(rank, 2, *training(cluster, "--model", models[rank]))
        for rank in range(2)
    ]
    for worker in workers:
        worker.expect(0)


def test_a_job_that_loses_a_worker_ends_the_download_and_keeps_its_start(cluster, hub):
    cluster.start_daemon()
    release = hold_weights(hub)
    flags = {"HF_HUB_DOWNLOAD_TIMEOUT": 10 * PATIENCE}
    loading = cluster.start_worker(0, 2, *training(cluster), **flags)
    other = cluster.start_worker(1, 2, *training(cluster, "--model", FOLDERS / "smollm"))
    await_half(hub.cache)
    other.signal(signal.SIGKILL)
    loading.expect(1, "rank 1")
    release.set()
    await_half(hub.cache)


def test_a_newcomer_gets_the_jobs_commit(cluster, hub):
    cluster.start_daemon()
    command = training(cluster, *ENDLESS)
    first = [cluster.start_worker(rank, 2, *command, HP_MIN_WORKERS=1) for rank in range(2)]
    cluster.await_step()
    hub.push(NAME, OTHER_FILES)
    first[1].signal(signal.SIGKILL)
    wait_until(lambda: read_metrics(cluster.metrics, -1)[0]["workers"] == 1)
    cluster.start_worker(1, 2, *command, HP_MIN_WORKERS=1, HF_HUB_CACHE="new")
    wait_until(lambda: read_metrics(cluster.metrics, -1)[0]["workers"] == 2)
    assert [each.name for each in cluster.folder.glob("new/*/snapshots/*")] == [hub.commit]


@pytest.mark.parametrize("out", [["--out", "out"], []])
def test_a_resume_gets_the_commit_that_the_run_began_with(cluster, hub, out):
    command = ["hptrain", "--model", NAME, "--data", TEXT, *SMALL, *ENDLESS, *out]
    command += ["--metrics", cluster.metrics]

    def run_a_little():
        run = cluster.start(*command)
        cluster.await_more_steps()
        run.signal(signal.SIGTERM)
        return run

    run_a_little().expect(3)
    later = hub.push(NAME, OTHER_FILES)
    sample(cluster).expect(0, later)
    run_a_little().expect(3, hub.commit, "resuming after step")
    assert (hub.cache / "refs/main").read_text() == later


def test_a_runs_files_name_the_model_and_its_commit_and_no_cache(cluster, hub):
    cluster.start(*training(cluster, "--lora", 2, "--out", "out")).expect(0)
    expected = final_hash(cluster)
    out = cluster.folder / "out"
    assert f"model = {NAME}\nrevision = {hub.commit}\n" in (out / "hptrain.conf").read_text()
    files = [path for path in out.rglob("*") if path.is_file()]
    assert not [path for path in files if path.is_symlink() or b"models--" in path.read_bytes()]
    hub.push(NAME, OTHER_FILES)
    cluster.start("hptrain", "--config", out / "hptrain.conf", "--out", "again").expect(0)
    assert final_hash(cluster) == expected


def test_a_runs_flags_fix_the_day_that_the_hubs_template_prints(cluster, hub):
    template = b"{{ strftime_now('%d %b %Y') }}{% for m in messages %}{{ m.content }}{% endfor %}"
    hub.push(NAME, FILES | {"chat_template.jinja": template})
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    (cluster.folder / "chats.jsonl").write_text(f"{json.dumps({'messages': turns})}\n" * 2)
    flags = ["--data", "chats.jsonl", "--seq-len", 32, "--out", "out"]
    cluster.start(*training(cluster, *flags)).expect(0)
    written = (cluster.folder / "out/hptrain.conf").read_text()
    assert re.search(r"^chat-date = \d{4}-\d\d-\d\d$", written, re.MULTILINE)


def test_an_adapter_and_its_base_come_from_the_hub(cluster, hub):
    cluster.start(*training(cluster, "--lora", 2, "--lr", 0.1, "--out", "out")).expect(0)
    adapter = read_files(cluster.folder / "out/adapter")
    settings = json.loads(adapter["adapter_config.json"])
    assert (settings["base_model_name_or_path"], settings["revision"]) == (NAME, hub.commit)
    hub.push("acme/adapter", adapter)
    hub.push(NAME, OTHER_FILES)
    shutil.rmtree(hub.cache)
    losses = [
        json.loads(
            cluster.start("hptrain", "eval", "--model", model, "--data", TEXT, "--json")
            .expect(0)
            .out
        )["loss"]
        for model in ["out", "acme/adapter"]
    ]
    assert losses[1] == pytest.approx(losses[0], abs=1e-5)
    assert [each.name for each in hub.cache.glob("snapshots/*")] == [hub.commit]
    shutil.rmtree(hub.cache)
    del hub.models[NAME]
    sample(cluster, model="acme/adapter").expect(1, f"cannot get {NAME}", "--base-model")
    hub.push("acme/moved", FILES)
    flags = ["--model", "acme/adapter", "--base-model", "acme/moved", "--out", "more"]
    cluster.start(*training(cluster, *flags)).expect(0)
    assert "base-model = acme/moved\n" in (cluster.folder / "more/hptrain.conf").read_text()


def test_a_tuned_model_gets_the_licence_of_its_base(cluster, hub):
    hub.push(NAME, FILES | {"README.md": b"---\nlicense: mit\n---\n", "LICENSE": b"free"})
    command = [word for word in training(cluster) if word != "--no-save"]
    cluster.start(*command, "--out", "out").expect(0)
    assert (cluster.folder / "out/LICENSE").read_text() == "free"
    assert 'license: "mit"' in (cluster.folder / "out/README.md").read_text()


def test_a_mistyped_data_file_shows_before_any_download(cluster, hub):
    cluster.start(*training(cluster, "--data", "typo")).expect(1, "cannot open typo")
    assert not hub.requests
