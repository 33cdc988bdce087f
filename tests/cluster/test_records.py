"""Records become TRL's tokens and are used whole. tests/parity/make_data_goldens.py has the other
side."""

import json
import re

import pytest
from data_files import (
    RECORDS,
    as_lines,
    llama_with,
    measure,
    pairs,
    start_tokenize,
    text_of,
    written,
)
from folders import FOLDERS, MIXED, change_json, copy_of, tokenize
from harness import count_places, read_metrics

BEGIN, END = 3, 2  # in the golden tokenizers
LLAMA = FOLDERS / "llama3"


@pytest.mark.parametrize("family", ["llama3", "qwen2"])
@pytest.mark.parametrize("kind", ["prompts", "texts"])
def test_a_records_tokens_and_targets_are_those_of_trl(cluster, kind, family):
    golden = RECORDS["short"][kind]
    data = written(cluster, "d.jsonl", as_lines(golden["records"]))
    ids = [token for row in golden[family] for token in row["ids"]]
    assert tokenize(cluster, FOLDERS / family, data) == ids
    command = ["hptrain", "tokenize", "--model", FOLDERS / family, "--data", data, "--json"]
    printed = cluster.start(*command).expect(0).out
    assert [json.loads(line) for line in printed.splitlines()] == golden[family]


def test_text_files_that_have_their_begin_and_end_tokens_get_no_more(cluster):
    for name in ["a", "b"]:
        written(cluster, f"marked/{name}.txt", "<|begin|>hi there<|im_end|>")
    one = RECORDS["short"]["texts"]["llama3"][0]["ids"]
    assert tokenize(cluster, LLAMA, cluster.folder / "marked") == one * 2


def test_an_end_token_that_the_tokenizer_adds_itself_is_not_doubled(cluster):
    def close_texts(whole):
        template = whole["post_processor"]["processors"][1]
        template["single"].append({"SpecialToken": {"id": "end", "type_id": 0}})
        template["special_tokens"]["end"] = {"id": "end", "ids": [END], "tokens": ["<|im_end|>"]}

    model = copy_of(cluster, "llama3")
    change_json(model / "tokenizer.json", close_texts)
    golden = RECORDS["short"]["texts"]
    written(cluster, "all/a.txt", "hi there")
    written(cluster, "all/b.jsonl", as_lines(golden["records"]))
    rows = [golden["llama3"][-1], *golden["llama3"]]
    assert tokenize(cluster, model, cluster.folder / "all") == [t for r in rows for t in r["ids"]]


def test_json_has_a_line_for_each_text_file(cluster):
    texts = ["so long " * 40_000, "b"]
    for name, text in zip("ab", texts, strict=True):
        written(cluster, f"all/{name}.txt", text)
    printed = start_tokenize(cluster, cluster.folder / "all", "--json").expect(0).out
    assert [json.loads(line) for line in printed.splitlines()] == [
        {"ids": list(f"{texts[0]}\n".encode()), "trained": [0] + [1] * len(texts[0])},
        {"ids": list(b"b"), "trained": [1]},
    ]


@pytest.mark.parametrize("kind", ["prompts", "texts"])
def test_long_records_are_whole_in_eval_and_in_training(cluster, kind):
    golden = RECORDS["long"][kind]
    model, data = (
        llama_with(cluster, 2048),
        written(cluster, "d.jsonl", as_lines(golden["records"])),
    )
    found = measure(cluster, model, data)
    assert found["tokens"] == golden["tokens"]
    assert found["loss"] == pytest.approx(golden["loss"], abs=1e-5)
    flags = ["--data", data, "--global-batch", 3, "--steps", 1, "--metrics", cluster.metrics]
    cluster.start("hptrain", "--model", model, "--no-save", *flags).expect(0)
    assert read_metrics(cluster.metrics)[0]["loss"] == pytest.approx(golden["loss"], abs=1e-5)


def test_only_a_record_past_the_models_positions_is_cut_and_a_text_loses_nothing(cluster):
    def start_eval(kind):
        data = written(cluster, "d.jsonl", as_lines(RECORDS["long"][kind]["records"]))
        return cluster.start("hptrain", "eval", "--model", model, "--data", data)

    model = llama_with(cluster, 500)
    start_eval("prompts").expect(
        0, "of 3 records, 1 are truncated to the model's 500 positions, and 1 are left out"
    )
    run = start_eval("texts").expect(0, "of 3 records, 2 are cut at the model's 500 positions")
    assert f"tokens {RECORDS['long']['texts']['tokens']}\n" in run.out


@pytest.mark.parametrize("size", [2, 33, 34, 95])
def test_eval_scores_every_token_of_a_text_but_the_first(cluster, size):
    assert (
        measure(cluster, cluster.model(), written(cluster, "d", "x" * size))["tokens"] == size - 1
    )


def test_the_end_of_a_text_trains(cluster):
    for last in "xy":
        data = written(cluster, "d.txt", "abcdefgh" * 9 + last)
        cluster.start(*cluster.hptrain("--data", data, "--steps", 1)).expect(0)
    _, first, _, second = read_metrics(cluster.metrics)
    assert first["weights_hash"] != second["weights_hash"]


def uneven_records(cluster):
    """From one token to the model's 32 positions."""
    lengths = [0, 0, 31, 4, 0, 0, 9, 2, 1, 17, 6, 0, 3]
    records = [{"prompt": "p" * (length + 1), "completion": ""} for length in lengths]
    return written(cluster, "uneven.jsonl", as_lines(records))


@pytest.mark.parametrize("mesh", ["dp=3", "shard=3", "pp=2", "tp=2"])
def test_micro_batches_of_different_lengths_train_alike_on_any_plan(cluster, mesh):
    cluster.model(
        **dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.1 * (mesh != "tp=2"))
    )
    flags = ["--data", uneven_records(cluster), "--steps", 4, "--val-samples", 3, "--no-shuffle"]
    cluster.start(*cluster.hptrain(*flags)).expect(0)
    spread = cluster.hptrain(*flags, "--mesh", mesh, "--recompute", "full")
    cluster.launch(count_places(mesh), *spread).expect(0)
    alone, together = (line for line in read_metrics(cluster.metrics) if "done" in line)
    assert together["val_loss"] == pytest.approx(alone["val_loss"], abs=1e-5)
    assert together["weights_hash"] == alone["weights_hash"] or mesh == "tp=2"


def test_memory_is_planned_for_the_records_and_not_for_the_models_positions(cluster):
    def activations(*flags):
        [row] = cluster.dry_run("--micro-batch", 1, *flags)
        return row["activations"]

    cluster.model(n_positions=131_072)
    for length in [40, 600]:
        data = written(cluster, "d.jsonl", as_lines([{"prompt": "p" * length, "completion": ""}]))
        assert activations("--data", data) == activations("--seq-len", length)
        assert activations("--data", data, "--seq-len", 9000) == activations("--seq-len", length)
    assert activations("--data", MIXED) == activations("--seq-len", 256)

    huge = written(cluster, "d.jsonl", as_lines([{"prompt": "p", "completion": "c" * 99_998}]))
    cluster.start(*cluster.hptrain("--data", huge, "--memory-limit", "100M")).expect(
        1, "The longest record has 100000 tokens; --seq-len cuts it"
    )


@pytest.mark.parametrize(("lengths", "micro_batches"), [([9] * 99 + [900], 8), ([600] * 40, 32)])
def test_the_default_micro_batch_is_smaller_if_most_records_are_long(
    cluster, lengths, micro_batches
):
    data = written(cluster, "d.jsonl", as_lines({"text": "x" * length} for length in lengths))
    flags = ["--model", cluster.model(n_positions=2048), "--data", data, "--dry-run"]
    table = cluster.start("hptrain", *flags).expect(0).out
    assert re.search(rf"^0 +{micro_batches} ", table, re.MULTILINE), table


def test_pretrained_weights_train_for_as_many_epochs_as_in_trl(cluster):
    data = written(cluster, "d.jsonl", pairs(400))
    flags = ["--data", data, "--no-save", "--metrics", cluster.metrics]
    cluster.start("hptrain", "--model", LLAMA, *flags).expect(0)
    assert read_metrics(cluster.metrics)[-1]["steps"] == RECORDS["epochs"] * -(-380 // 32)


def test_a_cosine_run_that_is_made_longer_has_the_rates_of_transformers(cluster):
    flags = ["--data", written(cluster, "d.jsonl", pairs(16)), "--out", cluster.folder / "out"]
    for epochs in [10, 20]:
        cluster.start(*cluster.hptrain(*flags, "--lr", 0.01, "--epochs", epochs)).expect(0)
    rates = [line["lr"] / 0.01 for line in read_metrics(cluster.metrics) if "step" in line]
    assert rates[20:] == pytest.approx(RECORDS["cosine of 40 steps with 2 of warm-up"][20:])


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"text": "Q", "completion": "A"}, 'has "completion" beside "text"'),
        ({"text": "A question", "answer": "A"}, 'has "answer" beside "text"'),
        ({"text": "2+2", "Answer": 4}, 'has "Answer" beside "text"'),
        ({"prompt": "Q", "text": "A"}, 'has "prompt" beside "text"'),
        ({"system": "S", "prompt": "Q", "completion": "A"}, 'has "system" beside "prompt" and'),
        ({"System Prompt": "S", "prompt": "Q", "completion": "A"}, 'has "System Prompt" beside'),
        ({"text": "Q", "completion ": "A"}, 'has "completion " beside "text"'),
        ({"text": "Q", "output_text": "A"}, 'has "output_text" beside "text"'),
        ({"prompt": "Q", "completion": float("nan")}, 'has a "completion" that is not a string'),
        ({"prompt": "Q", "input": "I", "completion": "A"}, 'has "input" beside "prompt" and'),
        ({"prompt": "Sum up", "text": "T", "completion": "A"}, 'has "text" beside "prompt" and'),
        ({"prompt": "Q", "completion": "A", "tools": [{}]}, 'has "tools" beside'),
        ({"prompt": "Q", "completion": "A", "label": False}, 'has a "label" of false'),
        ({"prompt": "Q", "chosen": "A", "rejected": "B"}, 'has "prompt", "chosen", "rejected"'),
        ({"text": "T", "messages": [{"content": "Q"}]}, "is a conversation"),
        ({"prompt": [{"content": "Q"}], "completion": [{"content": "A"}]}, "is a conversation"),
    ],
)
def test_a_key_that_changes_a_records_meaning_is_refused_by_name(cluster, record, message):
    data = written(cluster, "d.jsonl", as_lines([record]))
    start_tokenize(cluster, data).expect(1, f"d.jsonl, line 1, {message}")


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "Q: ", "completion": "A", "id": 7, "source": "web", "system": "", "tools": None},
        {"Prompt": "Q: ", "COMPLETION": "A"},
        {
            "text": "Q: A",
            "system": float("nan"),
            "tools": {},
            "span": [-float("inf"), float("inf")],
        },
        {"prompt": "Q: ", "completion": "A", "text": "<user>Q: <bot>A"},
        {"text": "Q: A", "prompt": None, "completion": None, "label": 0},
        {"text": "Q: A", "instruction": "Q", "input": "", "output": "A"},
        {"text": "Q: A", "messages": [{"content": "Q"}, {"content": "A"}]},
    ],
)
def test_keys_that_add_nothing_to_a_record_are_passed_over(cluster, record):
    run = start_tokenize(cluster, written(cluster, "d.jsonl", as_lines([record])))
    assert (text_of(run), run.err) == ("Q: A\n", "")


def test_the_word_nan_in_a_text_stays(cluster):
    text = 'NaN is "NaN", \\ Infinity'
    data = written(cluster, "d.jsonl", as_lines([{"text": text, "score": float("nan")}]))
    assert text_of(start_tokenize(cluster, data)) == text + "\n"


@pytest.mark.parametrize("sentence", ["You are a grumpy ferryman.", "你是一个脾气不好的船夫。"])
def test_an_unknown_key_with_a_sentence_is_named_once(cluster, sentence):
    records = [{"text": "Q", "persona": sentence}] * 2
    run = start_tokenize(cluster, written(cluster, "d.jsonl", as_lines(records))).expect(0)
    assert run.err.count('has "persona", which is not used') == 1
