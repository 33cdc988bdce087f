#!/usr/bin/env python3
"""Writes tiny model folders with `transformers`, and what it computes with them.

Each has the kind of tokenizer that a real model of its family has. tests/cluster/test_folders.py
has the other side.
"""

import json
import shutil
from typing import Any

import torch
import torch.nn.functional as F
from golden_file import GOLDENS
from mixed_text import mixed_text
from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

FOLDERS = GOLDENS / "folders"
TEXT = mixed_text(2500)
PROMPT = "The ferry left at dawn, and"
LENGTH, SAMPLED, VOCABULARY = 24, 12, 400
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|begin|>"]

LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 8,
    "intermediate_size": 11,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "max_position_embeddings": 48,
}
GPT2 = {"model_type": "gpt2", "n_layer": 2, "n_embd": 8, "n_head": 2, "n_positions": 48}
FAMILIES: dict[str, tuple[dict[str, Any], torch.dtype]] = {
    "gpt2": (GPT2, torch.float32),
    "smollm": (LLAMA | {"tie_word_embeddings": True}, torch.bfloat16),
    "llama3": (LLAMA, torch.bfloat16),
    "qwen2": (LLAMA | {"model_type": "qwen2", "tie_word_embeddings": True}, torch.float16),
}


def make_pre_tokenizer(family: str) -> Any:
    if family == "gpt2":
        return pre_tokenizers.ByteLevel(add_prefix_space=False)
    if family == "smollm":
        first = pre_tokenizers.Digits(individual_digits=True)
    else:
        digits = r"\p{N}{1,3}" if family == "llama3" else r"\p{N}"
        pattern = (
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
            + digits
            + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        )
        first = pre_tokenizers.Split(Regex(pattern), "isolated")
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=family == "smollm")
    return pre_tokenizers.Sequence([first, last])


def make_tokenizer(family: str) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=family == "llama3"))
    tokenizer.pre_tokenizer = make_pre_tokenizer(family)
    tokenizer.decoder = decoders.ByteLevel()
    if family == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    lacks_bytes = family == "smollm"
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY - 3,
        special_tokens=SPECIAL,
        initial_alphabet=[] if lacks_bytes else pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT.replace("\x04", "").replace("\x7f", "")], trainer)
    if family == "llama3":
        opening = [("<|begin|>", tokenizer.token_to_id("<|begin|>"))]
        tokenizer.post_processor = processors.Sequence(
            [processors.ByteLevel(), processors.TemplateProcessing("<|begin|> $A", None, opening)]
        )
    return tokenizer


def make_model(family: str) -> PreTrainedModel:
    settings, dtype = FAMILIES[family]
    torch.manual_seed(0)
    config = AutoConfig.for_model(vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=0, **settings)
    model = AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():  # so that no bias is zero and attention is not uniform
        weight.add_(0.5 * torch.randn_like(weight))
    return model.to(dtype)


def compute(model: PreTrainedModel, tokenizer: Tokenizer) -> dict[str, object]:
    tokens = tokenizer.encode(TEXT).ids
    starts = range(0, len(tokens) - 1, LENGTH)
    samples = [torch.tensor(tokens[start : start + LENGTH + 1]) for start in starts]
    logits = torch.cat([model(sample[None, :-1]).logits[0] for sample in samples])
    loss = F.cross_entropy(logits, torch.tensor(tokens[1:]))
    written = tokenizer.encode(PROMPT).ids
    start = len(written)
    for _ in range(SAMPLED):
        logits = model(torch.tensor([written])).logits[0, -1, : tokenizer.get_vocab_size()]
        written.append(int(logits.argmax()))
    return {
        "loss": loss.item(),
        "sample": tokenizer.decode(written[start:], skip_special_tokens=False),
        "first_sampled": tokenizer.id_to_token(written[start]),
        "tokens": tokens,
    }


def main() -> None:
    torch.set_grad_enabled(False)
    shutil.rmtree(FOLDERS, ignore_errors=True)
    for family in FAMILIES:
        folder = FOLDERS / family
        make_model(family).save_pretrained(
            folder, max_shard_size="7KB" if family == "llama3" else "1GB"
        )
        tokenizer = make_tokenizer(family)
        tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        (folder / "tokenizer_config.json").write_text('{"eos_token": "<|im_end|>"}\n')
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
        (FOLDERS / f"{family}.json").write_text(json.dumps(compute(model, tokenizer)) + "\n")
    (FOLDERS / "text.txt").write_bytes(TEXT.encode())


if __name__ == "__main__":
    main()
