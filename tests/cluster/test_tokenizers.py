"""SentencePiece's kinds of tokenizer, Tekken and OLMo 2's, and all that is built on them.

tests/parity/make_tokenizer_goldens.py has recorded the expected values.
"""

import json
import shutil

import pytest
from data_files import written
from folders import FOLDERS, change_json, change_weights, set_keys, tokenize
from serving import Gguf, make_model
from tensor_files import Stored

TOKENIZERS = FOLDERS.parent / "tokenizers"
EXPECTED = json.loads((TOKENIZERS / "expected.json").read_text())
KINDS = EXPECTED["kinds"]
FILE, SETTINGS = "tokenizer.json", "tokenizer_config.json"
SPACE = "\u2581"
NORMAL, CONTROL, USER_DEFINED, BYTE = 1, 3, 4, 6


def copy_tokenizer(kind, folder, changes=None):
    """Sets keys in its files, or under "model" in the model of tokenizer.json."""
    shutil.copytree(TOKENIZERS / kind, folder, dirs_exist_ok=True)
    for name, keys in (changes or {}).items():
        if name == "model":
            change_json(folder / FILE, lambda whole, keys=keys: whole["model"].update(keys))
        else:
            set_keys(folder / name, keys)
    return folder


def model_with(cluster, kind, changes=None):
    """A tiny Llama, which stops only at the tokenizer's end token."""
    model = copy_tokenizer(kind, make_model(cluster), changes)
    (model / "generation_config.json").write_text("{}")
    return model


def start_tokenizing(cluster, model, records):
    data = written(cluster, "data.jsonl", "".join(json.dumps(each) + "\n" for each in records))
    return cluster.start("hptrain", "tokenize", "--model", model, "--data", data, "--json")


def encode(cluster, model, records):
    run = start_tokenizing(cluster, model, records).expect(0)
    return [json.loads(line) for line in run.out.splitlines()]


def encode_texts(cluster, model):
    """Without the end token that a record gets."""
    records = encode(cluster, model, [{"text": text} for text in EXPECTED["texts"]])
    return [record["ids"][:-1] for record in records]


@pytest.mark.parametrize("kind", KINDS)
def test_the_ids_are_those_of_tokenizers(cluster, kind):
    assert encode_texts(cluster, TOKENIZERS / kind) == KINDS[kind]["ids"]


@pytest.mark.parametrize("name", EXPECTED["variants"])
def test_other_steps_and_settings_mean_what_they_mean_to_hugging_face(cluster, name):
    variant = EXPECTED["variants"][name]
    model = copy_tokenizer(variant["kind"], cluster.folder / "copy", variant["changes"])
    assert encode_texts(cluster, model) == variant["ids"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_tokens_that_overlap_an_answer_train(cluster, kind):
    turns = zip(["user", "assistant"] * 2, EXPECTED["talk"], strict=True)
    record = {"messages": [{"role": role, "content": content} for role, content in turns]}
    assert encode(cluster, TOKENIZERS / kind, [record]) == [KINDS[kind]["conversation"]]


@pytest.mark.parametrize("kind", ["llama2", "mistral", "gemma"])
def test_a_completion_gets_no_space_of_its_own(cluster, kind):
    records = [{"prompt": prompt, "completion": rest} for prompt, rest in EXPECTED["pairs"]]
    found = encode(cluster, TOKENIZERS / kind, records)
    assert [{key: each[key][:-1] for key in each} for each in found] == KINDS[kind]["pairs"]


@pytest.mark.parametrize("kind", ["mistral", "phi3"])
def test_a_text_that_is_read_in_parts_has_the_tokens_of_the_whole(cluster, kind):
    """In the last two thirds, quadratic time would be minutes."""
    text = "\n".join(EXPECTED["texts"]) * 1200 + "the" * 90_000 + "</s>" + " " * 270_000 + "."
    in_parts = tokenize(cluster, TOKENIZERS / kind, written(cluster, "plain.txt", text))
    record = written(cluster, "whole.jsonl", json.dumps({"text": text}))
    assert in_parts == tokenize(cluster, TOKENIZERS / kind, record)[:-1]


# ---- Files ----


def test_the_order_and_layout_of_the_file_do_not_matter(cluster):
    path = copy_tokenizer("gemma", cluster.folder / "copy") / FILE
    whole = json.loads(path.read_text())
    whole["model"]["merges"] = [" ".join(pair) for pair in whole["model"]["merges"]]
    text = json.dumps(whole, sort_keys=True, indent="\t")
    path.write_text('{"model": {"vocab": {"}": 0}},' + text[1:])
    assert encode_texts(cluster, path.parent) == KINDS["gemma"]["ids"]


@pytest.mark.parametrize(
    "text",
    [
        '{"model": {"vocab": {"a": 0,\n"b": 1\n"c": 2}}}',
        '{"model": {"vocab": {"a": 0,\n\n"\\q": 1}}}',
        '{"model": {"vocab": {"a": 0,\n\n"b',
        '{"model": {"vocab": {"a": 0,\n"aa": 1}, "merges": ["a a"\n"a a"]}}',
        '{"model": {"vocab": {"a": 0,\n"b": 1\n}}, "decoder": nil}',
    ],
)
def test_bad_json_in_and_after_the_tables_is_refused_with_its_line(cluster, text):
    model = written(cluster, f"bad/{FILE}", text).parent
    start_tokenizing(cluster, model, [{"text": "a"}]).expect(1, "line 3, is not valid JSON")


def replacing(old, new):
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


@pytest.mark.parametrize(
    ("part", "step", "message"),
    [
        ("normalizer", {"type": "Precompiled"}, "the normalizer Precompiled is not supported"),
        ("normalizer", replacing("a", "a" * 100), "makes a text over 16 times as long"),
        ("pre_tokenizer", {"type": "Whitespace"}, "the pre_tokenizer Whitespace is not"),
        ("pre_tokenizer", {"type": "Metaspace", "replacement": ""}, "must be one character"),
        ("pre_tokenizer", {"type": "Metaspace", "prepend_scheme": "last"}, "prepend_scheme last"),
        (
            "pre_tokenizer",
            {
                "pretokenizers": [
                    {"type": "Digits"},
                    {"type": "Metaspace", "prepend_scheme": "first"},
                ]
            },
            "after Prepend and a split, the prepend_scheme first",
        ),
        ("decoder", {"type": "WordPiece"}, "the decoder WordPiece is not supported"),
        (
            "decoder",
            {"type": "Strip", "content": " ", "start": 1},
            "before Fuse, the decoder Strip",
        ),
        ("decoder", replacing("a", "b"), "the decoder Replace is not supported"),
    ],
)
def test_a_step_that_we_lack_is_refused_by_name(cluster, part, step, message):
    model = copy_tokenizer("llama2", cluster.folder / "copy", {FILE: {part: step}})
    start_tokenizing(cluster, model, [{"text": "a" * 100}]).expect(1, message)


def test_a_lone_tokenizer_model_is_refused_with_the_way_to_convert_it(cluster):
    model = written(cluster, "old/tokenizer.model", "").parent
    run = start_tokenizing(cluster, model, [{"text": "a"}])
    run.expect(1, "has tokenizer.model but no tokenizer.json", "save_pretrained")


# ---- Decoding ----


def make_it_say(model, ids):
    """Its layers add nothing, each token of `ids` leads to the next, and any other to the first."""
    set_keys(model / "config.json", {"tie_word_embeddings": False})

    def rig(tensors):
        rows, width = tensors["model.embed_tokens.weight"].shape
        embedding, head = [0] * rows * width, [0] * rows * width
        for row in range(rows):
            embedding[row * width + (ids.index(row) + 1 if row in ids[:-1] else 0)] = 1
        for position, token in enumerate(ids):
            head[token * width + position] = 1
        tensors["model.embed_tokens.weight"] = Stored.of(embedding, [rows, width])
        tensors["lm_head.weight"] = Stored.of(head, [rows, width])
        tensors["model.norm.weight"] = Stored.of([1] * width, [width])
        for name, tensor in tensors.items():
            if "o_proj" in name or "down_proj" in name:
                tensor.data = bytes(len(tensor.data))

    change_weights(model, rig)


@pytest.mark.parametrize("kind", ["llama2", "mistral", "gemma"])
def test_an_answer_is_decoded_as_by_tokenizers_and_a_continuation_keeps_its_space(cluster, kind):
    model, answer = model_with(cluster, kind), KINDS[kind]["answer"]
    ids = answer["ids"]
    make_it_say(model, ids)
    greedy = ["--model", model, "--temperature", 0, "--max-tokens", len(ids)]
    with written(cluster, "turns", "Who?\n").open() as turns:
        chat = cluster.start("hptrain", "chat", *greedy, options={"stdin": turns}).expect(0)
    assert chat.out == answer["content"] + "\n"
    sample = cluster.start("hptrain", "sample", *greedy, "--prompt", "At").expect(0)
    assert sample.out == f"At {answer['content'].lstrip()}\n"


# ---- GGUF ----


def start_export(cluster, model):
    return cluster.start("hptrain", "export", "--model", model, "--gguf", "m.gguf")


def export(cluster, model, *messages):
    start_export(cluster, model).expect(0, *messages)
    return Gguf(cluster.folder / "m.gguf")


def test_llama_cpp_gets_bytes_added_tokens_and_scores_in_the_order_of_the_merges(cluster):
    model = model_with(cluster, "gemma")
    bpe = json.loads((model / FILE).read_text())["model"]
    keys = export(cluster, model).under("tokenizer.ggml.")
    assert keys["tokens"][: len(bpe["vocab"])] == sorted(bpe["vocab"], key=bpe["vocab"].get)
    types = dict(zip(keys["tokens"], keys["token_type"], strict=True))
    texts = ["<bos>", "\n\n", SPACE * 2, "<0x0A>", "e"]
    assert [types[text] for text in texts] == [CONTROL, USER_DEFINED, NORMAL, BYTE, NORMAL]
    scores = dict(zip(keys["tokens"], keys["scores"], strict=True))
    merged = list(dict.fromkeys(map("".join, bpe["merges"])))
    assert sorted(scores, key=scores.get, reverse=True)[: len(merged)] == merged
    assert (keys["model"], keys["unknown_token_id"], keys["add_space_prefix"]) == (
        "llama",
        3,
        False,
    )


@pytest.mark.parametrize(
    ("kind", "changes", "wanted", "messages"),
    [
        ("llama2", {}, {"add_space_prefix": True, "general.name": None}, []),
        ("phi3", {}, {"add_space_prefix": True, "general.name": "Phi-3"}, []),
        ("mistral", {}, {"add_space_prefix": False}, ["begin a plain prompt with a space"]),
        ("mistral", {SETTINGS: {"chat_template": None}}, {"add_space_prefix": True}, []),
        ("tekken", {}, {"pre": "tekken", "add_space_prefix": None}, []),
        ("olmo2", {}, {"pre": "dbrx"}, []),
    ],
)
def test_llama_cpp_is_told_how_to_split_and_where_spaces_go(
    cluster, kind, changes, wanted, messages
):
    file = export(cluster, model_with(cluster, kind, changes), *messages)
    keys = file.keys | file.under("tokenizer.ggml.")
    assert {key: keys.get(key) for key in wanted} == wanted


@pytest.mark.parametrize(
    ("variant", "message"),
    [("no fallback", "needs byte_fallback"), ("Metaspace after Digits", r'split by "\p{N}"')],
)
def test_steps_that_llama_cpp_lacks_are_refused_by_name(cluster, variant, message):
    variant = EXPECTED["variants"][variant]
    model = model_with(cluster, variant["kind"], variant["changes"])
    start_export(cluster, model).expect(1, "llama.cpp would give other tokens", message)
