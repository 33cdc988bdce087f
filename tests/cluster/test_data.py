"""Tokenizers, and data as people save it."""

import json
import os

import pytest
from data_files import written
from folders import FAMILIES, FOLDERS, MIXED, change_json, copy_of, expected_of, tokenize
from harness import SANITIZED, SLOWED, read_metrics

END = 2  # <|im_end|> in every golden tokenizer
GPT2 = FOLDERS / "gpt2"
LINES = "Größe 1\n\n  渡船 \U0001f600.\nlast"


def tokens_of(cluster, text, model=GPT2):
    return tokenize(cluster, model, written(cluster, "plain.txt", text))


def refuse(cluster, model, data, *messages):
    cluster.start("hptrain", "tokenize", "--model", model, "--data", data).expect(1, *messages)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_ids_are_those_of_hugging_face(cluster, family):
    assert tokenize(cluster, FOLDERS / family, MIXED) == expected_of(family)["tokens"]


@pytest.mark.parametrize("family", ["qwen2"] if SLOWED else FAMILIES)
def test_a_text_that_is_read_in_parts_has_the_tokens_of_the_whole(cluster, family):
    text = MIXED.read_bytes().decode() * 150 + "a" * 300_000 + "<|endoftext|>" * 30_000
    record = written(cluster, "whole.jsonl", json.dumps({"text": text}))
    in_parts = tokens_of(cluster, text, FOLDERS / family)
    assert [*in_parts, END] == tokenize(cluster, FOLDERS / family, record)


@pytest.mark.parametrize("merge", ["a b", ["a", "b"]])
@pytest.mark.parametrize(("ignores", "expected"), [(False, [3, 2]), (True, [4])])
def test_merges_in_both_notations_and_ignore_merges(cluster, merge, ignores, expected):
    vocabulary = {"a": 0, "b": 1, "c": 2, "ab": 3, "abc": 4}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [merge], "ignore_merges": ignores}
    contents = json.dumps({"model": model, "pre_tokenizer": {"type": "ByteLevel"}})
    assert (
        tokens_of(cluster, "abc", written(cluster, "m/tokenizer.json", contents).parent) == expected
    )


@pytest.mark.parametrize(
    ("part", "key", "value", "message"),
    [
        ("model", "type", "Unigram", "the model Unigram is not supported"),
        ("model", "byte_fallback", True, "after ByteLevel, byte_fallback is not supported"),
        ("model", "merges", ["a zzz"], "merge 1 does not join"),
        ("model", "vocab", {"a": -1}, "a must be a whole number"),
        ("pre_tokenizer", "type", "Punctuation", "the pre_tokenizer Punctuation is not"),
        ("pre_tokenizer", "add_prefix_space", True, "add_prefix_space is not supported"),
        (None, "normalizer", {"type": "Lowercase"}, "the normalizer Lowercase is not"),
        (None, "post_processor", {"type": "BertProcessing"}, "post_processor BertProcessing"),
        (None, "added_tokens", [{"id": 0, "content": "x", "single_word": True}], "single_word"),
        (None, "added_tokens", [{"id": 450, "content": "x"}], "a gap in the ids before x"),
    ],
)
def test_a_part_of_a_tokenizer_that_we_lack_is_refused_by_name(cluster, part, key, value, message):
    model = copy_of(cluster, "gpt2")
    change_json(model / "tokenizer.json", lambda whole: whole.get(part, whole).update({key: value}))
    refuse(cluster, model, MIXED, "tokenizer.json", message)


def test_a_tokenizer_config_that_would_change_the_ids_is_refused(cluster):
    model = copy_of(cluster, "gpt2")
    (model / "tokenizer_config.json").write_text(json.dumps({"add_prefix_space": True}))
    refuse(cluster, model, MIXED, "tokenizer_config.json", "add_prefix_space is not supported")


def test_a_tokenizer_in_an_older_format_is_not_taken_for_bytes(cluster):
    refuse(cluster, written(cluster, "m/vocab.json", "{}").parent, MIXED, "but no tokenizer.json")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_marks_encodings_and_line_ends_do_not_change_the_tokens(cluster, encoding, ending):
    # With an odd length, the ends of the reader's chunks fall everywhere in a line.
    text = "\U0001f600\n" * 40_000 + "x" + "\n" * 140_000 + LINES
    saved = ("\ufeff" + text.replace("\n", ending)).encode(encoding)
    found = tokenize(cluster, cluster.model(), written(cluster, "saved.txt", saved))
    assert bytes(found) == text.encode()


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark_is_refused_with_the_cause(cluster, encoding):
    saved = written(cluster, "saved.txt", "“plain” words on a line\n".encode(encoding))
    refuse(cluster, GPT2, saved, "saved.txt has a zero", "UTF-16 without a byte-order mark")


def test_records_and_a_folders_files_are_packed_with_an_end_token_between(cluster):
    texts = [LINES, "two\0", "three"]
    first, second, third = (tokens_of(cluster, text) for text in texts)
    expected = [*first, END, *second, END, *third]
    lines = [json.dumps({"id": 10**30, "text": text}, ensure_ascii=False) for text in ["", *texts]]
    saved = "\r\n \r\n".join(lines).encode("utf-16")
    assert tokenize(cluster, GPT2, written(cluster, "a.JSONL", saved)) == [*expected, END]
    for name, text in [("B.md", texts[0]), (".hidden", "no"), ("a/empty", ""), ("b.txt", texts[2])]:
        written(cluster, f"all/{name}", text)
    written(cluster, "all/a/z.jsonl", lines[2] + "\n\n")
    assert tokenize(cluster, GPT2, cluster.folder / "all") == expected
    (cluster.folder / "all/a/loop").symlink_to("..")
    refuse(cluster, GPT2, cluster.folder / "all", "loop is a link to a folder that holds it")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"text": "cut', "is not one valid JSON record"),
        (b'{"text": "caf\xe9"}', "is not UTF-8 text"),
        (b'{"text": null}', 'has a "text" that is not a string'),
        (b'{"messages": []}', "is a conversation"),
        (b'{"question": "a", "answer": "b"}', 'has "question", "answer"; a record needs'),
        (b'{"prompt": "a", "completion": "b"}', "has a prompt, but the data began with text"),
        (b'{"role": "user", "content": "a"}', "is one message"),
        (b'[{"role": "user", "content": "a"}]', "is a conversation"),
        (b'"text"', "is not a JSON object"),
    ],
)
def test_a_bad_record_is_named_by_file_and_line(cluster, line, message):
    data = written(cluster, "d.jsonl", b'{"text": "fine"}\n\n' * 20_000 + line)
    refuse(cluster, cluster.model(), data, f"d.jsonl, line 40001, {message}")


def test_text_in_another_encoding_is_named_by_file_and_line(cluster):
    refuse(
        cluster, GPT2, written(cluster, "d.txt", b"one\ncaf\xe9 two"), "d.txt, line 2, is not UTF-8"
    )
    halved = "\ufeffone\ntwo".encode("utf-16-le")[:-1]
    refuse(cluster, GPT2, written(cluster, "d.txt", halved), "d.txt, line 2, is not valid UTF-16")
    lone = ("\ufeffone\r\ntwo\r\ud800" + "three\n" * 99_999).encode("utf-16-le", "surrogatepass")
    refuse(cluster, GPT2, written(cluster, "d.txt", lone), "d.txt, line 2, is not valid UTF-16")


def test_prompts_are_left_out_of_the_loss_and_truncations_are_counted(cluster):
    pairs = [("abc", "de"), ("abcd", "efghijkl"), ("abcdefghi", "j")]
    lines = [json.dumps({"prompt": prompt, "completion": rest}) for prompt, rest in pairs]
    data = written(cluster, "d.jsonl", "\n".join(lines))
    command = ["hptrain", "eval", "--model", cluster.model(), "--data", data, "--seq-len", 8]
    run = cluster.start(*command).expect(0, "of 3 records, 1 are truncated", "1 are left out")
    assert "tokens 8\n" in run.out  # d, e and the end; then e to i


def test_a_model_learns_completions(cluster):
    pairs = [{"prompt": f"{n}+{n}=", "completion": str(2 * n)} for n in (1, 7, 23)]
    data = written(cluster, "d.jsonl", "\n".join(map(json.dumps, pairs)))
    flags = ["--data", data, "--seq-len", 9, "--steps", 100, "--lr", 0.01, "--global-batch", 2]
    sampling = ["--sample", 3, "--prompt", "23+23=", "--temperature", 0]
    cluster.model(attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    assert cluster.start(*cluster.hptrain(*flags, *sampling)).expect(0).out == "23+23=46\n\n"


def test_the_held_out_samples_never_train(cluster):
    for tail in ("x", "y"):
        data = written(cluster, "d.txt", "abcdefgh" * 16 + "a" + tail * 64)
        flags = ["--data", data, "--val-samples", 2, "--steps", 3, "--no-shuffle"]
        cluster.start(*cluster.hptrain(*flags)).expect(0)
    first, second = (line for line in read_metrics(cluster.metrics) if "done" in line)
    assert first["weights_hash"] == second["weights_hash"]
    assert first["val_loss"] != second["val_loss"]


@pytest.mark.skipif(SLOWED, reason="it tokenizes megabytes")
def test_large_data_is_tokenized_once_until_it_or_the_cache_changes(cluster):
    data = written(cluster, "d.txt", "so much text\n" * 400_000)

    def train(cache=cluster.folder / "cache"):
        command = cluster.hptrain("--data", data, "--steps", 1)
        run = cluster.launch(2, *command, HP_CACHE_DIR=cache).expect(0)
        return run.err, read_metrics(cluster.metrics)[-1]["weights_hash"]

    _, first = train()
    (kept,) = (cluster.folder / "cache").glob("*.tokens")
    made = kept.stat().st_ino
    said, again = train()
    assert ("(cached)" in said, again, kept.stat().st_ino) == (True, first, made)
    kept.write_bytes(bytes(100) + kept.read_bytes()[100:])
    assert train()[1] == first
    assert kept.read_bytes().startswith(b"so much")
    said, without = train(cache=data / "cannot be")
    assert ("set HP_CACHE_DIR" in said, without) == (True, first)
    before = data.stat()
    data.write_bytes(data.read_bytes().upper())
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert train()[1] != first


@pytest.mark.skipif(SANITIZED, reason="a sanitizer has memory of its own")
def test_data_need_not_fit_in_memory(cluster):
    data = written(cluster, "d.txt", "so much text\n" * 8_000_000)
    cluster.start(*cluster.hptrain("--data", data, "--steps", 1)).expect(0)
    assert read_metrics(cluster.metrics)[-1]["peak_rss_mib"] < 40
