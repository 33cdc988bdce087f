"""hptrain chat, in a pipe and on a terminal."""

import json
import os
import re
import signal
import subprocess
from itertools import pairwise

import pytest
from folders import change_weights, set_keys
from harness import wait_until
from serving import GOLDENS, make_model
from tensor_files import Stored

GREEDY = ["--temperature", 0, "--max-tokens", 12]
CHAT = GOLDENS["llama3"]["chat"]
AS_GOLDEN = [*GREEDY, "--system", CHAT["system"]]
LINES = "".join(f"{turn}\n" for turn in CHAT["turns"]).encode()
# It forgets the answers, so that every one follows the same prompt.
LAST_TURN_ONLY = "{% set messages = messages[-1:] %}"


def start_chat(cluster, model, stdin, *flags):
    return cluster.start("hptrain", "chat", "--model", model, *flags, options={"stdin": stdin})


def chat(cluster, model, lines, *flags):
    (cluster.folder / "turns").write_bytes(lines)
    with (cluster.folder / "turns").open() as turns:
        return start_chat(cluster, model, turns, *flags)


def read_answers(run):
    return [json.loads(line) for line in run.out.splitlines()]


def answers_to(cluster, model, lines, *flags):
    return read_answers(chat(cluster, model, lines, "--json", *flags).expect(0))


def change_template(model, change):
    settings = model / "tokenizer_config.json"
    set_keys(settings, {"chat_template": change(json.loads(settings.read_text())["chat_template"])})


@pytest.mark.parametrize("name", ["llama3", "qwen2", "gpt2"])
def test_greedy_answers_are_those_of_transformers_and_reuse_the_cache(cluster, name):
    expected = GOLDENS[name]["chat"]["answers"]
    answers = answers_to(cluster, make_model(cluster, name), LINES, *AS_GOLDEN)
    assert [{key: answer[key] for key in expected[0]} for answer in answers] == expected
    assert answers[0]["cached_tokens"] == 0
    for earlier, later in pairwise(answers):
        assert earlier["prompt_tokens"] - 1 <= later["cached_tokens"] < later["prompt_tokens"]


def test_a_pipe_gets_only_the_answers_each_before_the_next_turn_is_read(cluster):
    run = start_chat(cluster, make_model(cluster), subprocess.PIPE, *AS_GOLDEN)
    pattern = ""
    for turn, answer in zip(CHAT["turns"], CHAT["answers"], strict=True):
        run.popen.stdin.write(f"{turn}\n".encode())
        run.popen.stdin.flush()
        parts = re.split("[\ufffd\0-\x08\x0b-\x1f\x7f-\x9f]", answer["content"])
        pattern += r"\?+".join(map(re.escape, parts)) + "\n"
        wait_until(lambda whole=pattern: re.fullmatch(whole, run.out))
    run.popen.stdin.close()
    run.expect(0, "the answer is cut at --max-tokens 12")


@pytest.mark.parametrize("ending", [b"\r\n", b"\r", b"\n \n\n"])
def test_line_endings_blank_lines_and_a_byte_order_mark_change_nothing(cluster, ending):
    lines = b"\xef\xbb\xbf" + LINES.rstrip().replace(b"\n", ending)
    answers = answers_to(cluster, make_model(cluster), lines, *AS_GOLDEN)
    assert [answer["ids"] for answer in answers] == [answer["ids"] for answer in CHAT["answers"]]


def test_an_answer_ends_at_a_stop_token_and_at_the_templates_end_of_turn(cluster):
    model, first = make_model(cluster), CHAT["answers"][0]
    set_keys(model / "generation_config.json", {"eos_token_id": [0, first["ids"][3]]})
    answer = answers_to(cluster, model, LINES, *AS_GOLDEN)[0]
    assert (answer["ids"], answer["finish_reason"]) == (first["ids"][:4], "stop")

    (model / "generation_config.json").unlink()
    stop = first["content"][-2:]  # two tokens
    ending = f"(message.role == 'assistant' and '{stop}' or '<|im_end|>') + '\\n'"
    change_template(model, lambda template: template.replace("'<|im_end|>\\n'", ending))
    answer = answers_to(cluster, model, LINES, *AS_GOLDEN)[0]
    assert (answer["content"], answer["finish_reason"]) == (first["content"].split(stop)[0], "stop")


def test_top_p_draws_from_the_nucleus_of_transformers(cluster):
    model, nucleus = make_model(cluster), GOLDENS["llama3"]["nucleus"]
    change_template(model, lambda template: LAST_TURN_ONLY + template)
    flags = ["--temperature", 1, "--top-p", nucleus["top_p"], "--max-tokens", 1]
    answers = answers_to(cluster, model, f"{nucleus['prompt']}\n".encode() * 80, *flags)
    assert sorted({answer["ids"][0] for answer in answers}) == nucleus["ids"]


def test_sample_takes_top_p(cluster):
    command = ["hptrain", "sample", "--model", make_model(cluster), "--max-tokens", 9]
    greedy, narrow, wide = (
        cluster.start(*command, *flags).expect(0).out
        for flags in [["--temperature", 0], ["--top-p", 1e-6], []]
    )
    assert greedy == narrow != wide


def test_a_full_context_forgets_the_oldest_turns_but_not_the_system_message(cluster):
    model, last = make_model(cluster), CHAT["turns"][0].encode()
    window = CHAT["answers"][0]["prompt_tokens"] + 24
    flags = ["--json", *AS_GOLDEN, "--seq-len", window]
    run = chat(cluster, model, b"First\n" + last, *flags).expect(0, "forgets the oldest 1 of")
    assert read_answers(run)[1]["ids"] == CHAT["answers"][0]["ids"]

    flags = ["--json", *AS_GOLDEN, "--seq-len", window - 19]
    run = chat(cluster, model, last + b"\n\n" + last * 9, *flags)
    run.expect(1, "as it fills the context", "line 3 makes a prompt of")
    assert [answer["ids"] for answer in read_answers(run)] == [CHAT["answers"][0]["ids"][:5]]


def test_what_cannot_be_a_chat_is_refused_with_its_cause(cluster):
    model = make_model(cluster)
    chat(cluster, model, b"Hi\ncaf\xe9\n", *GREEDY).expect(
        1, "line 2 of standard input is not UTF-8"
    )
    chat(cluster, model, "Hi\n".encode("utf-16")).expect(1, "may be UTF-16")
    chat(cluster, model, b"", "--system", os.fsdecode(b"\xe9")).expect(2, "--system is not UTF-8")
    cluster.launch(2, "hptrain", "chat", "--model", model).expect(2, "runs as one process")
    change_template(model, lambda template: None)
    chat(cluster, model, b"Hi\n").expect(1, "no chat template", "--chat-template")
    assert len(answers_to(cluster, model, b"Hi\n", "--chat-template", "chatml", *GREEDY)) == 1


def test_a_terminal_survives_a_bad_line_and_ctrl_c_during_an_answer(cluster):
    model = make_model(cluster)
    set_keys(model / "config.json", {"max_position_embeddings": 10**6})
    # One of two ordinary tokens always has the only positive logit, so no answer ends by itself.
    rows = [0] * 40 * 32 + [1] * 32 + [-1] * 32 + [0] * 358 * 32
    head = {"lm_head.weight": Stored.of(rows, [400, 32])}
    change_weights(model, lambda tensors: tensors.update(head))
    keyboard, terminal = os.openpty()
    run = start_chat(cluster, model, terminal, "--temperature", 0, "--max-tokens", 10**6)
    os.write(keyboard, b"caf\xe9\nHello\n")
    wait_until(lambda: run.out)
    run.signal(signal.SIGINT)
    wait_until(lambda: run.err.count("> ") == 3)
    assert "line 1 of standard input is not UTF-8" in run.err
    assert "cut" not in run.err
    os.write(keyboard, b"\x04")
    run.expect(0)
    os.close(keyboard)
    os.close(terminal)
