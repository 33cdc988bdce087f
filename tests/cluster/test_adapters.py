"""LoRA's targets, dropout and trained tokens, and adapters that PEFT has written.

tests/parity/make_adapter_goldens.py has recorded the expected values.
"""

import json
import shutil
import signal

import pytest
from folders import FOLDERS, change_weights, copy_of, set_keys
from harness import ENDLESS, count_places, read_metrics
from tensor_files import Stored, read_tensors

ADAPTERS = FOLDERS.parent / "adapters"
EXPECTED = json.loads((ADAPTERS / "expected.json").read_text())
ROWS = "token_adapter.trainable_tokens_delta"
START, END = 1, 2  # <|im_start|> and <|im_end|>
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def base_of(cluster, family):
    base = copy_of(cluster, family, "base")
    if family == "gpt2":
        set_keys(base / "config.json", {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0})
    return base


def adapter_of(cluster, family, **keys):
    adapter = shutil.copytree(ADAPTERS / family, cluster.folder / "stored")
    base = {"base_model_name_or_path": str(base_of(cluster, family))}
    set_keys(adapter / "adapter_config.json", base | keys)
    return adapter


def one_sample(cluster, family):
    data = cluster.folder / "data.txt"
    data.write_text(EXPECTED["text"])
    return [
        "--data",
        data,
        "--seq-len",
        (EXPECTED["whole"] | EXPECTED["adapters"])[family]["length"],
    ]


def training(cluster, family, model, *flags):
    steps = ["--micro-batch", 1, "--global-batch", 2, "--val-samples", 0, "--schedule", "constant"]
    places = ["--model", model, *one_sample(cluster, family), "--out", cluster.folder / "out"]
    return cluster.hptrain(*places, *steps, *EXPECTED["flags"], *flags)


def loss_of(cluster, family, model, *flags):
    command = ["hptrain", "eval", "--model", model, *one_sample(cluster, family), "--json", *flags]
    return json.loads(cluster.start(*command).expect(0).out)["loss"]


def found(cluster, key):
    return [line[key] for line in read_metrics(cluster.metrics) if key in line]


def written_settings(cluster, out="out"):
    return json.loads((cluster.folder / out / "adapter/adapter_config.json").read_text())


@pytest.mark.parametrize("family", EXPECTED["whole"])
def test_weight_decay_spares_what_the_trainer_of_transformers_spares(cluster, family):
    cluster.start(*training(cluster, family, base_of(cluster, family))).expect(0)
    expected = EXPECTED["whole"][family]["losses"][:-1]
    assert found(cluster, "loss") == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "mesh"), [("gpt2", "dp=1"), ("gpt2", "pp=2,tp=2"), ("llama3", "shard=2,tp=2")]
)
def test_an_adapter_goes_on_with_the_losses_of_peft_and_is_written_both_ways(cluster, family, mesh):
    *steps, trained = EXPECTED["adapters"][family]["losses"]
    command = training(cluster, family, adapter_of(cluster, family), "--mesh", mesh)
    cluster.launch(count_places(mesh), *command).expect(0)
    assert found(cluster, "loss") == pytest.approx(steps, abs=1e-4)
    for written in ("out", "out/adapter"):
        assert loss_of(cluster, family, cluster.folder / written) == pytest.approx(
            trained, abs=1e-4
        )
    names = read_tensors(cluster.folder / "out/adapter/adapter_model.safetensors").keys()
    assert names == read_tensors(ADAPTERS / family / "adapter_model.safetensors").keys()


@pytest.mark.parametrize("family", EXPECTED["adapters"])
def test_an_adapter_alone_is_measured_sampled_and_merged(cluster, family):
    adapter, merged = adapter_of(cluster, family), cluster.folder / "merged"
    expected = pytest.approx(EXPECTED["adapters"][family]["losses"][0], abs=1e-5)
    assert loss_of(cluster, family, adapter) == expected
    cluster.start("hptrain", "export", "--model", adapter, "--out", merged).expect(0)
    assert not list(merged.glob("adapter*"))
    assert loss_of(cluster, family, merged) == expected
    sampling = ["hptrain", "sample", "--prompt", "The", "--max-tokens", 9, "--temperature", 0]
    alone, whole, base = (
        cluster.start(*sampling, "--model", model).expect(0).out
        for model in (adapter, merged, cluster.folder / "base")
    )
    assert alone == whole != base


def test_a_base_that_has_moved_is_named_and_can_be_given(cluster):
    adapter = adapter_of(cluster, "gpt2")
    moved = (cluster.folder / "base").rename(cluster.folder / "moved")
    cluster.start("hptrain", "sample", "--model", adapter).expect(1, "/base", "--base-model")
    expected = EXPECTED["adapters"]["gpt2"]["losses"][0]
    assert loss_of(cluster, "gpt2", adapter, "--base-model", moved) == pytest.approx(expected)


def test_a_base_on_the_hub_is_taken_at_the_adapters_revision_and_named_by_commit(cluster):
    commit, cache = "c" * 40, cluster.folder / "cache"
    adapter = adapter_of(cluster, "gpt2", base_model_name_or_path="owner/tiny", revision="v1")
    shutil.copytree(cluster.folder / "base", cache / "models--owner--tiny/snapshots" / commit)
    (cache / "models--owner--tiny/refs").mkdir()
    (cache / "models--owner--tiny/refs/v1").write_text(commit)
    offline = {"HF_HUB_CACHE": cache, "HF_HUB_OFFLINE": 1}
    cluster.start(*training(cluster, "gpt2", adapter), **offline).expect(0)
    assert found(cluster, "loss")[0] == pytest.approx(EXPECTED["adapters"]["gpt2"]["losses"][0])
    written = written_settings(cluster)
    assert (written["base_model_name_or_path"], written["revision"]) == ("owner/tiny", commit)


def test_the_tokenizer_beside_an_adapter_counts_and_is_exported(cluster):
    adapter = adapter_of(cluster, "gpt2")
    shutil.copy(FOLDERS / "gpt2/tokenizer.json", adapter)
    set_keys(adapter / "tokenizer_config.json", {"eos_token": "<|begin|>"})
    cluster.start(*training(cluster, "gpt2", adapter)).expect(0)
    out = cluster.folder / "out"
    assert json.loads((out / "tokenizer_config.json").read_text()) == {"eos_token": "<|begin|>"}
    assert json.loads((out / "generation_config.json").read_text())["eos_token_id"] == [3, 0]


@pytest.mark.parametrize(
    ("keys", "flags", "status", "message"),
    [
        ({"use_dora": True}, [], 1, "use_dora is not supported"),
        ({"bias": "lora_only"}, [], 1, "bias lora_only is not supported"),
        ({"task_type": "SEQ_CLS"}, [], 1, "task_type SEQ_CLS is not supported"),
        ({"trainable_token_indices": [2, 400]}, [], 1, "each id once, from 0 to 399"),
        ({"trainable_token_indices": [2]}, [], 1, "trainable_tokens_delta [1, 8]"),
        ({"base_model_name_or_path": None}, [], 1, "names no base model; give --base-model"),
        ({}, ["--lora", 4], 2, "an adapter of rank 2 and alpha 5"),
        ({}, ["--out", "stored"], 2, "is the folder of --model"),
    ],
)
def test_an_adapter_that_cannot_go_on_is_refused_by_name(cluster, keys, flags, status, message):
    command = training(cluster, "gpt2", adapter_of(cluster, "gpt2", **keys), *flags)
    cluster.start(*command).expect(status, message)


def test_targets_choose_the_layers_in_any_order_and_a_resume_keeps_them(cluster):
    command = training(cluster, "llama3", FOLDERS / "llama3", "--lora", 2, "--lora-targets")
    cluster.start(*command, "q_proj,proj").expect(2, '"proj" is none of', "q_proj, k_proj, v_proj")
    cluster.start(*command, "v_proj,1.mlp.up_proj").expect(0)
    assert written_settings(cluster)["target_modules"] == [
        "model.layers.0.self_attn.v_proj",
        "model.layers.1.self_attn.v_proj",
        "model.layers.1.mlp.up_proj",
    ]
    cluster.start(*command, "1.mlp.up_proj, v_proj").expect(0, "resuming")
    cluster.start(*command, "v_proj").expect(1, "--lora-targets has changed")


def test_dropout_changes_training_alone_and_alike_on_any_workers(cluster):
    adapter = adapter_of(cluster, "llama3", lora_dropout=0.5)
    without = EXPECTED["adapters"]["llama3"]["losses"][0]
    assert loss_of(cluster, "llama3", adapter) == pytest.approx(without)
    cluster.start(*training(cluster, "llama3", adapter)).expect(0)
    assert found(cluster, "loss")[0] != pytest.approx(without, abs=1e-3)
    assert written_settings(cluster)["lora_dropout"] == 0.5
    spread = ["--out", "spread", "--zero", 3, "--recompute", "full"]
    cluster.launch(2, *training(cluster, "llama3", adapter, *spread)).expect(0)
    alone, together = found(cluster, "weights_hash")
    assert alone == together
    cluster.metrics.unlink()
    cluster.start(*training(cluster, "llama3", adapter, "--out", "b", "--lora-dropout", 0)).expect(
        0
    )
    assert found(cluster, "loss")[0] == pytest.approx(without)


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_stopped_run_is_measured_with_its_targets_and_tokens_and_resumes(cluster, goes_on):
    new = ["--lora", 2, "--lora-targets", "o_proj"]
    model, flags = (adapter_of(cluster, "llama3"), []) if goes_on else (FOLDERS / "llama3", new)
    command = training(cluster, "llama3", model, *flags, "--lora-tokens", "<|begin|>,<|im_end|>")
    steps = command.index("--steps") + 1
    command[steps] = ENDLESS[1]
    run = cluster.start(*command)
    cluster.await_more_steps()
    run.signal(signal.SIGTERM)
    run.expect(3)
    done = len(found(cluster, "loss"))
    measured = loss_of(cluster, "llama3", cluster.folder / "out")
    command[steps] = done + 1
    cluster.start(*command).expect(0, f"resuming after step {done}")
    assert found(cluster, "loss")[done] == pytest.approx(measured, abs=1e-5)


# ---- Tokens that the base has never learnt ----


def chatting(cluster, model, *flags):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "he"}]
    data = cluster.folder / "chats.jsonl"
    data.write_text(8 * (json.dumps({"messages": turns}) + "\n"))
    places = ["--model", model, "--data", data, "--out", cluster.folder / "out"]
    batches = ["--micro-batch", 1, "--global-batch", 2, "--val-samples", 0]
    return cluster.hptrain(*places, *batches, "--lora", 4, "--steps", 1, *flags)


def change_rows(model, name, change):
    """`change` gets a table's rows as a list."""

    def change_table(tensors):
        (count, width), values = tensors[name].shape, tensors[name].values
        rows = [values[i * width : (i + 1) * width] for i in range(count)]
        change(rows)
        tensors[name] = Stored.of([value for row in rows for value in row], [count, width])

    index = model / "model.safetensors.index.json"
    places = json.loads(index.read_text())["weight_map"] if index.exists() else {}
    change_weights(model, change_table, places.get(name, "model.safetensors"))


def make_twins(rows):
    rows[END] = [0.9 * value for value in rows[399]]


def fade(rows):
    rows[START] = [1e-21] * len(rows[START])


@pytest.mark.parametrize(
    ("table", "change", "end_token", "expected"),
    [
        ("lm_head", None, "<|im_end|>", None),
        ("lm_head", None, "<|endoftext|>", [START, END]),
        ("lm_head", make_twins, "<|im_end|>", [END]),
        ("model.embed_tokens", fade, "<|im_end|>", [START]),
    ],
)
def test_a_token_trains_if_the_base_has_not_learnt_it(cluster, table, change, end_token, expected):
    model = base_of(cluster, "llama3")
    set_keys(model / "tokenizer_config.json", {"chat_template": CHATML, "eos_token": end_token})
    if change:
        change_rows(model, f"{table}.weight", change)
    cluster.start(*chatting(cluster, model)).expect(0)
    both = expected and {"model.embed_tokens": expected, "lm_head": expected}
    assert written_settings(cluster).get("trainable_token_indices") == both


def test_a_base_learns_to_end_its_turn_only_if_that_token_trains(cluster):
    """Its end of turn has a twin with a lower id, which wins every tie."""
    model = base_of(cluster, "llama3")
    set_keys(model / "tokenizer_config.json", {"eos_token": "<|endoftext|>"})
    change_rows(model, "lm_head.weight", lambda rows: rows.__setitem__(END, rows[START]))

    def answer(out, *flags):
        schedule = ["--steps", 150, "--lr", 0.03, "--chat-template", "chatml", "--out", out]
        cluster.start(*chatting(cluster, model, *schedule, *flags)).expect(0)
        prompt = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
        greedy = ["--prompt", prompt, "--max-tokens", 8, "--temperature", 0]
        said = cluster.start("hptrain", "sample", "--model", f"{out}/adapter", *greedy).expect(0)
        return said.out.removeprefix(prompt).strip()

    assert answer("with") == "he"
    (cluster.folder / "turns").write_text("Hi\n")
    with (cluster.folder / "turns").open() as turns:
        command = ["hptrain", "chat", "--model", "with/adapter", "--temperature", 0]
        assert cluster.start(*command, options={"stdin": turns}).expect(0).out == "he\n"
    assert answer("without", "--lora-tokens", "none") != "he"
    merged = read_tensors(cluster.folder / "with/model.safetensors")["lm_head.weight"].values
    stored = read_tensors(cluster.folder / "with/adapter/adapter_model.safetensors")
    assert merged[8:24] == stored[f"base_model.model.lm_head.{ROWS}"].values
