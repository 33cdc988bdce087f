"""Conversations of every shape become TRL's tokens, and train as in TRL.
tests/parity/make_conversation_goldens.py has the other side."""

import csv
import datetime
import io
import json
import os
import re
import signal
import statistics

import pytest
from data_files import as_lines, llama_with, start_tokenize, written
from folders import copy_of, set_keys
from harness import BUILD, SANITIZED, TEXT, read_metrics, wait_until

GOLDEN = json.loads((TEXT.parent / "conversations.json").read_text())
TRAINING = GOLDEN["training"]
BEGIN, END = 3, 2  # in the golden tokenizers
DAY = 24 * 3600
ANY_PRELOAD = {"ASAN_OPTIONS": "verify_asan_link_order=0"}
AS_TRL = ["--no-shuffle", "--val-samples", 0, "--micro-batch", 2, "--global-batch", 6]
AS_TRL += ["--lr", 0.01, "--schedule", "constant", "--weight-decay", 0.1]


def turns(*texts):
    return [{"role": ["user", "assistant"][i % 2], "content": t} for i, t in enumerate(texts)]


def chat_model(cluster, template=GOLDEN["template"]):
    model = llama_with(cluster, 2048)
    (model / "chat_template.jinja").write_text(template)
    return model


def tokenize(cluster, model, data, *flags):
    command = ["hptrain", "tokenize", "--model", model, "--data", data, "--json", *flags]
    return [json.loads(line) for line in cluster.start(*command).expect(0).out.splitlines()]


def start_with_bytes(cluster, data, *flags, template=GOLDEN["template"]):
    template = written(cluster, "t.jinja", template.replace("<|im_end|>", "$"))
    return start_tokenize(cluster, data, "--json", "--chat-template", template, *flags)


def marked(run):
    """Each record's text, with what trains in brackets and the template's headers cut short."""
    texts = []
    for line in map(json.loads, run.expect(0).out.splitlines()):
        pairs = zip(line["ids"], line["trained"], strict=True)
        text = b"".join(b"\1%c\2" % byte if trains else b"%c" % byte for byte, trains in pairs)
        text = text.replace(b"\2\1", b"").decode().replace("\1", "⟦").replace("\2", "⟧")
        text = re.sub(r"<\|im_start\|>(\w+)\n", r"\1:", text).replace("$\n⟧", "$⟧ ")
        texts.append(text.replace("\n", " ").strip())
    return texts


def hashes(cluster):
    return [line["weights_hash"] for line in read_metrics(cluster.metrics) if "done" in line]


@pytest.mark.parametrize("family", GOLDEN["tokens"])
def test_tokens_and_targets_are_those_of_trl(cluster, family):
    model = copy_of(cluster, family)
    set_keys(model / "tokenizer_config.json", {"chat_template": GOLDEN["template"]})
    data = written(cluster, "d.jsonl", as_lines(GOLDEN["records"].values()))
    assert tokenize(cluster, model, data) == GOLDEN["tokens"][family]


def test_an_epoch_ends_with_a_short_batch_as_in_trl_whatever_the_plan_and_the_resume(cluster):
    # The last batch has fewer records than a step has micro-batches.
    data = written(cluster, "d.jsonl", as_lines(TRAINING["records"][:8]))
    command = ["hptrain", "--model", chat_model(cluster), "--data", data, *AS_TRL]
    command += ["--metrics", cluster.metrics]
    cluster.start(*command, "--no-save", "--epochs", 2).expect(0, ", 2 epochs")
    losses = [line["loss"] for line in read_metrics(cluster.metrics) if "step" in line]
    assert losses == pytest.approx(TRAINING["losses of two epochs on eight"], abs=1e-4)
    cluster.launch(3, *command, "--no-save", "--epochs", 2, "--zero", 3).expect(0)
    cluster.start(*command, "--out", "out", "--epochs", 1).expect(0)
    cluster.start(*command, "--out", "out", "--steps", 4).expect(0, "resuming")
    whole, sharded, _, resumed = hashes(cluster)
    assert whole == sharded == resumed
    for mesh in ["pp=2", "tp=2"]:
        cluster.launch(2, *command, "--no-save", "--epochs", 2, "--mesh", mesh).expect(0)
        last = [line["loss"] for line in read_metrics(cluster.metrics) if "step" in line][-4:]
        assert last == pytest.approx(losses, abs=1e-4)


def test_ten_steps_follow_trl_with_one_hash_on_any_workers_and_through_a_kill(cluster):
    data = written(cluster, "d.jsonl", as_lines(TRAINING["records"]))
    command = cluster.hptrain("--model", chat_model(cluster), "--data", data, *AS_TRL)
    cluster.start(*command, "--steps", 10).expect(0)
    losses = [line["loss"] for line in read_metrics(cluster.metrics) if "step" in line]
    assert losses == pytest.approx(TRAINING["losses"], abs=1e-4)
    for workers in [2, 3]:
        cluster.launch(workers, *command, "--steps", 10).expect(0)
    wire = cluster.folder / "wire"
    wire.symlink_to("rename */step-00000004*/manifest.json")
    held = {"LD_PRELOAD": BUILD / "tests/cluster/libtripwire.so", "TRIPWIRE": wire, **ANY_PRELOAD}
    saving = [word for word in command if word != "--no-save"] + ["--checkpoint-every", 1]
    killed = cluster.launch(2, *saving, "--steps", 10, **held)
    [tripped] = wait_until(lambda: list(cluster.folder.glob("wire.*")))
    os.kill(int(tripped.suffix[1:]), signal.SIGKILL)
    killed.expect(0, "was killed by SIGKILL")
    assert hashes(cluster) == hashes(cluster)[:1] * 4


CALL = {"name": "f", "arguments": {"x": 1}}
QUOTED_CALL = {"type": "function", "function": {"name": "f", "arguments": '{"x": 1}'}}
ASKED = "user:Q$ assistant:⟦A$⟧"
CALLED = 'user:Q$ assistant:⟦f({"x": 1})$⟧ tool:R$'
SYSTEM = {"role": "system", "content": "S"}
SHAPES = [
    ({"conversations": [{"from": "human", "value": "Q"}, {"from": "GPT ", "value": "A"}]}, ASKED),
    ({"Messages": json.dumps(turns("Q", "A")), "tools": "[]", "id": 7}, ASKED),
    ({"messages": turns("Q", "A"), "prompt": "Q", "text": "Q A", "tools": None}, ASKED),
    ({"messages": turns([{"type": "text", "text": "Q"}], ["", {"text": "A"}])}, ASKED),
    ({"messages": [m | {"tool_calls": None, "name": None} for m in turns("Q", "A")]}, ASKED),
    ({"messages": turns("Q", "A"), "System Prompt": "S"}, f"system:S$ {ASKED}"),
    ({"messages": [SYSTEM, *turns("Q", "A")], "system": "S"}, f"system:S$ {ASKED}"),
    ({"instruction": "Q", "input": "", "output": "A", "text": "Q: A", "messages": None}, ASKED),
    ({"instruction": "Q", "input": "I", "output": 4}, "user:Q  I$ assistant:⟦4$⟧"),
    ({"instruction": "Q", "context": "I", "response": "A"}, "user:Q  I$ assistant:⟦A$⟧"),
    (
        {"instruction": "Q", "output": "A", "system": "S", "history": [["q", "a"]]},
        f"system:S$ user:q$ assistant:⟦a$⟧ {ASKED}",
    ),
    ({"prompt": turns("Q"), "completion": "A"}, ASKED),
    ({"prompt": json.dumps(turns("Q")), "completion": json.dumps(turns("", "A")[1:])}, ASKED),
    (
        {"prompt": turns("q", "a"), "completion": turns("Q", "A"), "system": "S"},
        f"system:S$ user:q$ assistant:a$ {ASKED}",
    ),
    (
        {"messages": [m | {"weight": 0} for m in turns("q", "a")] + turns("Q", "A")},
        f"user:q$ assistant:a$ {ASKED}",
    ),
    *(
        ({"messages": [*turns("Q"), calling, {"from": "observation", "value": "R"}]}, CALLED)
        for calling in [
            {"role": "assistant", "content": None, "tool_calls": [QUOTED_CALL]},
            {"role": "assistant", "content": "", "tool_calls": json.dumps([QUOTED_CALL])},
            {"role": "assistant", "function_call": CALL},
            {"from": "function_call", "value": json.dumps(CALL)},
        ]
    ),
    (
        {"messages": turns("Q", "A"), "tools": [json.dumps({"name": "f"})]},
        f'tools:[{{"name": "f"}}]$ {ASKED}',
    ),
    ({"messages": [{"role": "human", "content": "Q"}, {"role": "AI", "content": "A"}]}, ASKED),
    ({"prompt": str(turns("Q")), "completion": str(turns("", "A")[1:])}, ASKED),
    ({"instruction": "Q", "output": ""}, "user:Q$ assistant:$"),
    *(
        ({"messages": [m | off for m in turns("Q", "A")]}, "user:Q$ assistant:A$")
        for off in [{"weight": "0"}, {"train": "False"}, {"loss": False}]
    ),
    ({"messages": turns("Q")}, "user:Q$"),
    ({"messages": []}, ""),
    ({"prompt": "Q: ", "completion": "A"}, "Q: ⟦A ⟧"),
]


def test_every_shape_of_a_conversation_says_the_same(cluster):
    run = start_with_bytes(cluster, written(cluster, "d.jsonl", as_lines(r for r, _ in SHAPES)))
    assert (marked(run), run.err) == ([text for _, text in SHAPES], "")


def test_a_call_is_written_as_the_template_needs_it(cluster):
    adding = "{% for m in messages %}{{ '>' + m.content }}{% for c in m.tool_calls or [] %}"
    adding += "{{ 'f' + c.function.arguments }}{% endfor %}.{% endfor %}"
    messages = [*turns("Q"), {"role": "assistant", "tool_calls": [QUOTED_CALL]}]
    data = written(cluster, "d.jsonl", as_lines([{"messages": messages}]))
    [text] = marked(start_with_bytes(cluster, data, template=adding))
    assert re.sub("[⟦⟧]", "", text) == '>Q.>f{"x": 1}.'


def test_a_template_that_prints_only_parts_gets_them(cluster):
    template = "{% for m in messages %}{{ m.role }}:{% for part in m.content %}"
    template += "{{ part.text }}{% endfor %}.{% endfor %}"
    parts = ([{"type": "text", "text": text}] for text in "QA")
    data = written(cluster, "d.jsonl", as_lines({"messages": turns(*c)} for c in [parts, "QA"]))
    run = start_with_bytes(cluster, data, template=template)
    assert re.sub("[⟦⟧]", "", marked(run)[0]) == "user:Q.assistant:A."
    run.expect(0, "line 2, has a string as a content, which the chat template leaves out")


def as_table(*rows):
    table = io.StringIO()
    csv.writer(table).writerows(rows)
    return table.getvalue()


def test_a_list_that_python_printed_into_a_cell_is_read_as_its_json(cluster):
    texts = ["it's", 'a "b" it\'s \\x41\n\t\0', "None } {'", "é\xa0\u200b😀\U000e0041"]
    messages = [m | {"name": None, "train": True} for m in turns(*texts)]
    by_numpy = "[" + "\n ".join(map(str, messages)) + "]"
    cells = [json.dumps(messages), str(messages), by_numpy]
    data = written(cluster, "d.txt", as_table(["messages"], *([cell] for cell in cells)))
    first, *others = marked(start_with_bytes(cluster, data))
    assert first.startswith("user:it's$")
    assert others == [first, first]


def test_named_columns_show_that_a_text_file_is_a_table(cluster):
    data = written(cluster, "d.txt", "The question\tOur answer\r\nQ\tA\r\n".encode("utf-16"))
    columns = "user=the question,assistant=Our answer"
    assert marked(start_with_bytes(cluster, data, "--columns", columns)) == [ASKED]


def test_strings_that_train_without_the_models_template_are_named(cluster):
    data = written(cluster, "d.csv", as_table(["prompt", "completion"], "QA"))
    run = cluster.start("hptrain", "--model", chat_model(cluster), "--data", data, "--dry-run")
    run.expect(0, "without the chat template; --columns user=prompt,assistant=completion")


@pytest.mark.parametrize(
    ("columns", "text"),
    [
        ("user=Asked, and why,assistant=answer", ASKED),
        (" system = Role, Instruction=ID, output=Answer", "system:S$ user:7$ assistant:⟦A$⟧"),
        ("messages=Log", "user:q$ assistant:⟦a$⟧"),
        ("prompt=Role,completion=Answer", "S⟦A ⟧"),
        ("text=Answer", "A⟦ ⟧"),
    ],
)
def test_columns_name_a_records_parts(cluster, columns, text):
    header = ["ID", "Role", "Asked, and why", "Answer", "Log"]
    data = written(cluster, "d.csv", as_table(header, [7, "S", "Q", "A", json.dumps(turns(*"qa"))]))
    assert marked(start_with_bytes(cluster, data, "--columns", columns)) == [text]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("q,a", 'named as in user=Question,assistant=Answer, not "q,a"'),
        ("user=q,completion=a", "make no record"),
        ("user=q", 'line 1, has "q", "a"; --columns has to name the assistant too'),
        ("user=q,assistant=b", 'line 1, has no "b", but only "q", "a"'),
        ("user=q,assistant=a,system=s", '--columns names "s", but no record'),
    ],
)
def test_columns_that_do_not_fit_are_refused(cluster, columns, message):
    data = written(cluster, "d.jsonl", as_lines([{"q": "Q", "a": "A"}]))
    start_with_bytes(cluster, data, "--columns", columns).expect(1, message)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"messages": [SYSTEM, *turns("Q", "A")], "system": "T"}, "another system prompt"),
        (
            {"messages": [*turns("Q"), {"content": "A"}]},
            'number 2 of "messages", that has no "role"',
        ),
        ({"messages": turns("Q", None)}, 'number 2 of "messages", that has no "content"'),
        ({"messages": turns([{"type": "image"}], "A")}, 'has a part of the type "image"'),
        ({"messages": str(turns("Q", "A"))[:-9]}, "as Python prints a list"),
        ({"prompt": str(turns(b"Q")), "completion": "A"}, "as Python prints a list"),
        ({"prompt": "['{\"role\":1}' '{}']", "completion": "A"}, "as Python prints a list"),
        ({"instruction": "Q", "output": ["A", "B"]}, 'has a list of answers in "output"'),
        ({"instruction": {"0": "Q"}, "output": {"0": "A"}}, 'orient="records"'),
        ({"data": [{"messages": turns("Q", "A")}]}, 'has its records inside "data"'),
        ({"contents": [{"role": "user", "parts": [{"text": "Q"}]}]}, '"parts" but no "content"'),
        ({"instruction": ["Q", "R"], "output": ["A", "B"]}, "is a whole table by columns"),
        ({"dialogue": turns("Q", "A")}, "give --columns messages=dialogue"),
        ({"messages": turns("Q", "A"), "tools": [3]}, "has a tool, number 1, that is no JSON"),
        ({"messages": turns("boom", "A")}, "cannot be rendered: .*no booms"),
        ({"instruction": "Q", "output": None}, 'has no value in "output"'),
        ({"instruction": "Q", "output": "A", "choices": ["B"]}, 'has "choices" beside "instruc'),
        ({"question": "Q", "answer": "A"}, "--columns user=question,assistant=answer"),
        ({"text": "T"}, "is text, but the data began with conversations"),
    ],
)
def test_a_bad_record_is_named_by_file_and_line(cluster, record, message):
    strict = "{{ raise_exception('no booms') if messages[0].content == 'boom' }}\n"
    data = written(cluster, "d.jsonl", as_lines([{"messages": turns("Q", "A")}, record]))
    run = start_with_bytes(cluster, data, template=strict + GOLDEN["template"]).expect(1)
    assert re.search(f"d.jsonl, line 2, .*{message}", run.err), run.err


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"messages": turns("Q", "A"), "tools": [CALL]}, 'has the tool "f", which the chat'),
        ({"messages": [{"role": "agent", "content": "A"}]}, 'has the role "agent", which does not'),
    ],
)
def test_what_a_template_may_leave_out_is_named_once(cluster, record, message):
    plain = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}.{% endfor %}"
    data = written(cluster, "d.jsonl", as_lines([record] * 2))
    assert start_with_bytes(cluster, data, template=plain).expect(0).err.count(message) == 1


def test_a_call_that_the_template_leaves_out_does_not_train_an_empty_answer(cluster):
    plain = "{% for m in messages %}{{ m.role }}: {{ m.content or '' }}<|im_end|>{% endfor %}"
    messages = [*turns("Call f"), {"role": "assistant", "tool_calls": [CALL]}]
    data = written(cluster, "d.jsonl", as_lines([{"messages": messages}]))
    flags = ["--model", chat_model(cluster, plain), "--data", data]
    complaint = 'd.jsonl, line 1, calls the tool "f"'
    cluster.start("hptrain", "tokenize", *flags).expect(0, complaint)
    cluster.start("hptrain", *flags, "--no-save").expect(1, complaint, "--chat-template chatml")
    cluster.start("hptrain", *flags, "--no-save", "--chat-template", "chatml").expect(0)


@pytest.mark.parametrize(("printed", "lost"), [(0, "first"), (1, "second"), (2, None)])
def test_each_lost_call_is_found_though_its_name_is_in_the_text(cluster, printed, lost):
    template = (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}"
        "{% for call in (m.tool_calls or [])[:N] %}{{ call.function.name | upper }}(){% endfor %}"
        "<|im_end|>{% endfor %}"
    ).replace("N", str(printed))
    calls = [{"function": {"name": name, "arguments": {}}} for name in ["first", "second"]]
    messages = [*turns("Q", "first, second"), {"role": "tool", "content": "first, second"}]
    messages[1]["tool_calls"] = calls
    data = written(cluster, "d.jsonl", as_lines([{"messages": messages, "tools": calls}]))
    run = cluster.start("hptrain", "eval", "--model", chat_model(cluster, template), "--data", data)
    run.expect(*((1, f'calls the tool "{lost}"') if lost else (0, 'has the tool "first"')))


@pytest.mark.parametrize(
    ("key", "answer"),
    [("completion", turns("", "B")[1:]), ("chosen", turns("", "B")[1]), ("response", "B")],
)
def test_an_answer_beside_the_messages_is_refused_with_advice_that_works(cluster, key, answer):
    data = written(cluster, "d.jsonl", as_lines([{"messages": turns("Q", "A", "R"), key: answer}]))
    columns = f"prompt=messages,completion={key}"
    start_with_bytes(cluster, data).expect(1, f'line 1, has its last answer in "{key}"', columns)
    assert marked(start_with_bytes(cluster, data, "--columns", columns))[0].endswith("⟦B$⟧")
    whole = written(cluster, "e.jsonl", as_lines([{"messages": turns("Q", "B"), key: answer}]))
    assert marked(start_with_bytes(cluster, whole)) == ["user:Q$ assistant:⟦B$⟧"]


def test_a_bare_list_of_messages_is_a_conversation(cluster):
    lists = [turns("Q" * 100_000, "A"), turns("R", "B")]
    expected = [f"user:{q['content']}$ assistant:⟦{a['content']}$⟧" for q, a in lists]
    spread = "".join(json.dumps(each, indent=1) for each in lists)
    for text in [as_lines(lists), json.dumps(lists), spread]:
        assert marked(start_with_bytes(cluster, written(cluster, "d.json", text))) == expected


def test_only_conversations_need_a_template_that_works(cluster):
    model = copy_of(cluster, "llama3")
    chats = written(cluster, "d.jsonl", as_lines([{"instruction": "Q", "output": "A"}]))
    command = ["hptrain", "tokenize", "--model", model, "--data"]
    remedy = "give --chat-template chatml, or a file with one"
    cluster.start(*command, chats).expect(1, "line 1, is a conversation", "has no chat", remedy)
    (model / "chat_template.jinja").write_text("{% include 'other' %}")
    cluster.start(*command, chats).expect(1, "line 1, is a conversation", "include", remedy)
    cluster.start(*command, TEXT).expect(0)


def test_a_chosen_template_is_exported_with_its_end_among_the_stop_tokens(cluster):
    model, out = llama_with(cluster, 2048), cluster.folder / "out"
    set_keys(model / "tokenizer_config.json", {"chat_template": "{{ messages[0].content }}"})
    text = GOLDEN["template"].replace("<|im_end|>", "<|begin|>")
    data = written(cluster, "d.jsonl", as_lines(TRAINING["records"]))
    command = cluster.hptrain("--model", model, "--data", data, "--out", out, "--lora", 2)
    chosen = ["--chat-template", written(cluster, "t.jinja", text)]
    cluster.start(*command, "--steps", 1, *chosen).expect(0)
    for folder in [out, out / "adapter"]:
        assert (folder / "chat_template.jinja").read_text() == text
        assert json.loads((folder / "tokenizer_config.json").read_text())["chat_template"] == text
        stops = json.loads((folder / "generation_config.json").read_text())["eos_token_id"]
        assert sorted(stops) == [0, END, BEGIN]
    assert tokenize(cluster, out, data) == tokenize(cluster, model, data, *chosen)
    cluster.start(*command, "--steps", 2, "--chat-template", "chatml").expect(1, "has changed")


def test_chatml_ends_turns_with_the_end_token_of_a_tokenizer_that_lacks_its_own(cluster):
    model = copy_of(cluster, "gpt2")
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        (model / name).write_text((model / name).read_text().replace("<|im_", "<|the_"))
    data = written(cluster, "d.jsonl", as_lines([{"messages": turns("Q", "A")}]))
    [line] = tokenize(cluster, model, data, "--chat-template", "chatml")
    trained = [token for token, trains in zip(*line.values(), strict=True) if trains]
    assert (len(trained), trained[1], line["ids"].count(END)) == (3, END, 2)


def test_a_dry_run_shows_the_records_the_split_and_what_trains(cluster):
    records = [{"messages": turns("Q\x1b", "A" * n)} for n in range(1, 39)]
    records += [{"messages": turns("Q" * 70, "A")}, {"messages": turns("Q")}]
    data = written(cluster, "d.jsonl", as_lines(records))
    lengths = sorted(len(line["ids"]) for line in tokenize(cluster, chat_model(cluster), data))
    flags = ["--data", data, "--dry-run", "--no-shuffle", "--seq-len", lengths[-5] - 1]
    run = cluster.start("hptrain", "--model", cluster.folder / "copy", *flags).expect(
        0,
        f"40 records have {lengths[0]} to {lengths[-1]} tokens",
        f"mean is {statistics.mean(lengths):.1f}, the median {statistics.median_low(lengths)},",
        f"95% have at most {lengths[37]}",
        f"of 40 records, 3 are truncated to --seq-len {lengths[-5] - 1}, and 2 are left out",
        "1 have no turn of the assistant's",
        "validation has 1 sample from the end, and 37 train",
        "<|im_start|>user\nQ?<|im_end|>\n<|im_start|>assistant\n⟦A<|im_end|>\n⟧",
    )
    assert run.out.startswith("RANK")


def test_cached_tokens_serve_only_their_own_template_and_columns(cluster):
    def is_cached(*flags):
        return "(cached)" in cluster.start(*command, *flags).expect(0).err

    record = {"messages": turns("Q", "A"), "other": turns("q", "a"), "blob": "x" * (4 << 20)}
    data = written(cluster, "d.jsonl", as_lines([record]))
    command = ["hptrain", "--model", chat_model(cluster), "--data", data, "--dry-run"]
    chatml = ["--chat-template", "chatml"]
    renamed = [*chatml, "--columns", "messages=other"]
    assert [is_cached(), is_cached(), is_cached(*chatml)] == [False, True, False]
    assert [is_cached(*renamed), is_cached(*renamed)] == [False, True]


@pytest.mark.skipif(SANITIZED, reason="a sanitizer has memory of its own")
def test_ten_times_the_records_take_no_more_memory(cluster):
    for count in [20_000, 200_000]:
        data = written(
            cluster, "d.jsonl", as_lines([{"prompt": "p" * 180, "completion": ""}]) * count
        )
        flags = ["--model", cluster.model(n_positions=256), "--data", data, "--steps", 1]
        cluster.start(*cluster.hptrain(*flags)).expect(0)
    few, many = (line["peak_rss_mib"] for line in read_metrics(cluster.metrics) if "done" in line)
    assert many < few + 1.5


class TestDate:
    TEMPLATE = "{{ strftime_now('%A %d %B %Y') }}\n" + GOLDEN["template"]

    @pytest.fixture
    def command(self, cluster):
        data = written(cluster, "d.jsonl", as_lines(TRAINING["records"]))
        model = chat_model(cluster, self.TEMPLATE)
        return ["hptrain", "--model", model, "--data", data, "--metrics", cluster.metrics]

    @staticmethod
    def later(cluster, days):
        return {
            "LD_PRELOAD": BUILD / "tests/cluster/libsystem_shim.so",
            "CLOCK_STEP": written(cluster, f"in {days} days", str(days * DAY)),
            **ANY_PRELOAD,
        }

    @staticmethod
    def date_of(run):
        return re.search(r"with the date (\S+)", run.err)[1]

    def test_is_todays_unless_it_is_given(self, cluster, command):
        before = datetime.date.today()
        found = self.date_of(cluster.start(*command, "--dry-run").expect(0))
        assert found in [str(before), str(datetime.date.today())]
        cluster.start(*command, "--dry-run", "--chat-date", "2024-02-29").expect(
            0, "Thursday 29 February 2024<|im_start|>"
        )
        cluster.start(*command, "--chat-date", "2023-02-29").expect(2, "takes a day such as")

    def test_stays_through_a_resume_on_another_day(self, cluster, command):
        command += AS_TRL
        first = cluster.start(*command, "--out", "out", "--steps", 1).expect(0)
        later = self.later(cluster, 45)
        cluster.start(*command, "--out", "out", "--steps", 2, **later).expect(0, "resuming")
        cluster.start(*command, "--no-save", "--steps", 2, **later).expect(0)
        given = ["--chat-date", self.date_of(first)]
        cluster.start(*command, "--no-save", "--steps", 2, *given, **later).expect(0)
        _, resumed, anew, whole = hashes(cluster)
        assert resumed == whole != anew

    def test_is_no_part_of_the_name_of_a_run(self, cluster, command):
        first = cluster.start(*command, "--epochs", 1).expect(0)
        again = cluster.start(*command, "--epochs", 1, **self.later(cluster, 45))
        assert self.date_of(again.expect(0, "resuming")) == self.date_of(first)
        cluster.start(*command, "--epochs", 1, "--seq-len", 64).expect(0)
        written(cluster, "d.jsonl", as_lines(TRAINING["records"][::-1]))
        cluster.start(*command, "--epochs", 1).expect(0)
        assert len(list((cluster.folder / "runs").iterdir())) == 3

    def test_is_the_jobs_on_a_worker_with_another_clock_and_on_a_newcomer(self, cluster, command):
        def start(rank, days):
            flags = [*AS_TRL, "--no-save", "--steps", 10**8]
            return cluster.start_worker(rank, 2, *command, *flags, **self.later(cluster, days))

        cluster.start_daemon()
        first, second = start(0, 0), start(1, 45)
        cluster.await_step()
        second.signal(signal.SIGKILL)
        wait_until(lambda: "the job waits" in first.err)
        start(1, 90)
        assert cluster.await_more_steps()["workers"] == 2


@pytest.mark.parametrize("count", [5, 12])
def test_by_default_few_records_train_for_just_the_epochs_asked_for(cluster, count):
    records = [{"messages": turns(f"Q{n}", f"A{n}")} for n in range(count)]
    flags = [
        "--model",
        chat_model(cluster),
        "--data",
        written(cluster, "d.jsonl", as_lines(records)),
    ]
    run = cluster.start("hptrain", *flags, "--epochs", 2, "--no-save", "--metrics", cluster.metrics)
    run.expect(0, ", 2 epochs")
    assert read_metrics(cluster.metrics)[-1]["steps"] == 2
