#!/usr/bin/env python3
"""Writes what TRL's SFTTrainer makes of some conversations, and its losses in ten steps on others.

TRL gets a template with generation marks, and the golden has the same one without them. It needs
the folders of make_folder_goldens.py. tests/cluster/test_conversations.py has the other side.
"""

import json
import random
import re
import tempfile
from typing import Any

import torch
from datasets import Dataset
from golden_file import GOLDENS
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer

FOLDERS = GOLDENS / "folders"
POSITIONS = 2048
IGNORED = -100

Record = dict[str, Any]

MARKED_TEMPLATE = r"""
{%- if tools %}{{ '<|im_start|>tools\n' + tools | tojson + '<|im_end|>\n' }}{% endif %}
{%- if mood is defined %}{{ 'Be ' + mood + eos_token }}{% endif %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\n' }}
    {%- if message.role == 'assistant' %}
        {%- generation %}
        {{- message.content or '' }}
        {%- for call in message.tool_calls or [] %}
            {{- call.function.name + '(' + call.function.arguments | tojson + ')' }}
        {%- endfor %}
        {{- '<|im_end|>\n' }}
        {%- endgeneration %}
    {%- else %}
        {{- message.content + '<|im_end|>\n' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}
""".lstrip()


def turns(*texts: str) -> list[Record]:
    return [{"role": ["user", "assistant"][i % 2], "content": t} for i, t in enumerate(texts)]


SYSTEM = {"role": "system", "content": "Be brief."}
TOOL = {"name": "tide", "parameters": {"port": {"type": "string", "default": None}, "most": 2}}
CALL = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Ré", "day": 1}}}
RECORDS: dict[str, Record] = {
    "turns": {"messages": [SYSTEM, *turns("Is it late?", "No.", "When\n\nthen?", "At noon.")]},
    "ends with the user": {"messages": turns("Hello", "the ferry", "Thanks")},
    "token across the header": {"messages": turns("Hello", "\n\n  the ferry")},
    "text that the tokenizer changes": {
        "messages": turns("Cafe\u0301 \x04\x06" * 5, "e\u0301\x04 yes", "\u212b" * 9, "no")
    },
    "text like a template": {"messages": turns("{{ 7 * 7 }}{% if", "{# #}<|im_end|>.")},
    "variables": {"messages": turns("Hi", "Ho"), "chat_template_kwargs": {"mood": "glad"}},
    "tools": {
        "messages": [
            *turns("High tide?"),
            {"role": "assistant", "tool_calls": [CALL]},
            {"role": "tool", "content": "noon"},
            {"role": "assistant", "content": "At noon."},
        ],
        "tools": json.dumps([{"type": "function", "function": TOOL}]),
    },
    "prompt with an answer in it": {
        "prompt": [SYSTEM, *turns("Is it late?", "No.", "When?")],
        "completion": turns("", "At noon.")[1:],
    },
}


def create_trainer(family: str, records: list[Record], **settings: Any) -> SFTTrainer:
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(FOLDERS / family / "tokenizer.json"),
        eos_token="<|im_end|>",
        chat_template=MARKED_TEMPLATE,
    )
    model = AutoModelForCausalLM.from_pretrained(
        FOLDERS / family, dtype=torch.float32, max_position_embeddings=POSITIONS
    )
    with tempfile.TemporaryDirectory() as folder:
        config = SFTConfig(
            folder,
            max_length=None,
            assistant_only_loss=True,
            use_cpu=True,
            bf16=False,
            report_to="none",
            save_strategy="no",
            **settings,
        )
        data = Dataset.from_list(records, on_mixed_types="use_json")
        return SFTTrainer(model, config, train_dataset=data, processing_class=tokenizer)


def prepare(family: str, record: Record) -> dict[str, list[int]]:
    [row] = create_trainer(family, [record]).train_dataset
    return {"ids": row["input_ids"], "trained": [int(label != IGNORED) for label in row["labels"]]}


def make_up_conversations(count: int) -> list[Record]:
    rng = random.Random(0)
    words = (GOLDENS / "text.txt").read_text().split()

    def say() -> str:
        start = rng.randrange(len(words))
        return " ".join(words[start : start + rng.randint(1, 6)])

    return [
        {"messages": [SYSTEM] * (i % 2) + turns(*(say() for _ in range(rng.randint(2, 5))))}
        for i in range(count)
    ]


def train(records: list[Record], **length: int) -> list[float]:
    trainer = create_trainer(
        "llama3",
        records,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=3,
        train_sampling_strategy="sequential",
        learning_rate=0.01,
        lr_scheduler_type="constant",
        adam_beta2=0.95,
        weight_decay=0.1,
        logging_steps=1,
        **length,
    )
    trainer.train()
    return [line["loss"] for line in trainer.state.log_history if "loss" in line]


def main() -> None:
    conversations = make_up_conversations(24)
    goldens = {
        "template": re.sub(r" *\{%- (end)?generation %\}\n", "", MARKED_TEMPLATE),
        "records": RECORDS,
        "tokens": {
            family: [prepare(family, record) for record in RECORDS.values()]
            for family in ["llama3", "qwen2", "smollm"]
        },
        "training": {
            "records": conversations,
            "losses": train(conversations, max_steps=10),
            "losses of two epochs on eight": train(conversations[:8], num_train_epochs=2),
        },
    }
    (GOLDENS / "conversations.json").write_text(json.dumps(goldens, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
