#!/usr/bin/env python3
"""Writes a small tokenizer of each kind, and what `tokenizers` and `transformers` make of them and
of their variants. It needs sentencepiece too. tests/cluster/test_tokenizers.py has the other side.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tokenizer_kinds as kinds
from golden_file import GOLDENS
from mixed_text import mixed_text
from tokenizers import Tokenizer
from transformers import AutoTokenizer

Changes = dict[str, dict[str, Any]]

FOLDER = GOLDENS / "tokenizers"
FILE, SETTINGS, CONFIG = "tokenizer.json", "tokenizer_config.json", "config.json"
VOCABULARY = 400  # that of the tiny models
SPACE = kinds.SPACE
TEXTS = [
    "The ferry left at dawn, and we didn't know.\n\n\n  x[i] \u6e21\u8239 \U0001f9ed\U0001f9ed\x00",
    f" the  last</s>one </s> \u3000of<s>\tthe{SPACE}{SPACE}12345 <0x41> THEFerry\r\n</p>    ",
    "<|user|>\n the<|end|>\n[INST] at[/INST]dawn<unused1><end_of_turn> \n<|endoftext|> a",
]
TALK = [
    "Who left  at dawn?",
    "the \U0001f9ed ferry",
    "\u6e21\u8239\n\nand?",
    "\U0001f9ed  last  one",
]
PAIRS = [["The ferry ", "left at dawn"], ["\u6e21", "\u8239 left"], ["The fer", "ry"]]
ANSWER = " at\U0001f9ed."


def make_kinds() -> dict[str, tuple[Tokenizer, str, str]]:
    """Each with its kind of turns and its class."""
    text = mixed_text(2500) + TEXTS[0].partition("\n")[0] * 20 + "\n    the    dawn\n" * 5
    pieces = kinds.train_pieces(text.encode("ascii", "ignore").decode() + " \u6e21" * 20, 125)
    byte_level = {kind: kinds.train_byte_level(text, 380, kind) for kind in ["tekken", "olmo2"]}
    return {
        "llama2": (kinds.make_llama2(pieces), "llama2", "LlamaTokenizer"),
        "mistral": (kinds.make_mistral(pieces), "mistral", "LlamaTokenizer"),
        "phi3": (kinds.make_phi3(pieces), "phi3", "TokenizersBackend"),
        "gemma": (kinds.make_gemma(pieces, 4, 2), "gemma", "GemmaTokenizer"),
        "tekken": (byte_level["tekken"], "mistral", "TokenizersBackend"),
        "olmo2": (byte_level["olmo2"], "plain", "TokenizersBackend"),
    }


def metaspace(**keys: Any) -> dict[str, Any]:
    return {"type": "Metaspace", "replacement": SPACE} | keys


def split(behavior: str, invert: bool = False) -> Changes:
    pattern = {"Regex": f"[e{SPACE}]"}
    step = {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}
    return {FILE: {"pre_tokenizer": step}}


def with_flags(**flags: bool) -> Changes:
    added = json.loads((FOLDER / "llama2" / FILE).read_text())["added_tokens"]
    return {FILE: {"added_tokens": [token | flags for token in added]}}


def list_changed_steps() -> dict[str, tuple[str, Changes]]:
    """For `tokenizers`. The keys of "model" are set inside it."""
    digits = {"type": "Digits", "individual_digits": True}
    replacing = [
        {"type": "Replace", "pattern": {"String": " "}, "content": SPACE},
        {"type": "Replace", "pattern": {"Regex": rf"\A{SPACE}"}, "content": SPACE * 2},
    ]
    stripping = {"type": "Replace", "pattern": {"Regex": r"\A +"}, "content": ""}
    both = {"type": "Sequence", "pretokenizers": [digits, metaspace(prepend_scheme="always")]}
    return {
        "an old Metaspace": (
            "mistral",
            {FILE: {"pre_tokenizer": metaspace(add_prefix_space=True)}},
        ),
        "Metaspace after Digits": ("mistral", {FILE: {"pre_tokenizer": both}}),
        "a Replace of a Regex": (
            "mistral",
            {FILE: {"normalizer": {"type": "Sequence", "normalizers": replacing}}},
        ),
        "a start that is removed": ("mistral", {FILE: {"normalizer": stripping}}),
        "MergedWithPrevious": ("llama2", split("MergedWithPrevious")),
        "MergedWithNext": ("llama2", split("MergedWithNext")),
        "MergedWithNext, inverted": ("llama2", split("MergedWithNext", invert=True)),
        "Removed": ("llama2", split("Removed")),
        "lstrip": ("llama2", with_flags(lstrip=True)),
        "normalized": ("llama2", with_flags(normalized=True)),
        "no fallback": ("llama2", {"model": {"byte_fallback": False}}),
        "no fusing": ("llama2", {"model": {"byte_fallback": False, "fuse_unk": False}}),
        "no unknown token": ("llama2", {"model": {"byte_fallback": False, "unk_token": None}}),
        "legacy alone leaves the file": ("llama2", {SETTINGS: {"legacy": False}}),
    }


# For AutoTokenizer.
CHANGED_SETTINGS: dict[str, tuple[str, Changes]] = {
    "no prefix space": ("llama2", {SETTINGS: {"add_prefix_space": False}}),
    "not legacy": ("llama2", {SETTINGS: {"add_prefix_space": True, "legacy": False}}),
    "legacy": ("mistral", {SETTINGS: {"add_prefix_space": True, "legacy": True}}),
    "a Mistral has no class": (
        "mistral",
        {SETTINGS: {"add_prefix_space": False}, CONFIG: {"model_type": "mistral"}},
    ),
    "bytes have no LlamaTokenizer": (
        "tekken",
        {SETTINGS: {"tokenizer_class": "LlamaTokenizerFast", "add_prefix_space": True}},
    ),
    "add_bos_token counts for nothing": (
        "mistral",
        {SETTINGS: {"add_bos_token": False, "add_eos_token": True}},
    ),
    "rstrip from added_tokens_decoder": (
        "phi3",
        {
            SETTINGS: {
                "added_tokens_decoder": {"1": {"content": "<s>", "rstrip": True, "special": True}}
            }
        },
    ),
}


def encode_variant(kind: str, changes: Changes, is_auto: bool) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(FOLDER / kind, Path(scratch, kind)))
        (folder / CONFIG).write_text('{"model_type": "llama"}')
        for name, keys in changes.items():
            path = folder / (FILE if name == "model" else name)
            whole = json.loads(path.read_text())
            whole.get(name, whole).update(keys)
            path.write_text(json.dumps(whole))
        if is_auto:
            ids = AutoTokenizer.from_pretrained(folder)(TEXTS).input_ids
        else:
            ids = [each.ids for each in Tokenizer.from_file(str(folder / FILE)).encode_batch(TEXTS)]
    return {"kind": kind, "changes": changes, "ids": ids}


def encode_pair(tokenizer: Tokenizer, prompt: str, completion: str) -> dict[str, Any]:
    """A token trains if it has any of the completion."""
    encoded = tokenizer.encode(prompt + completion)
    return {"ids": encoded.ids, "trained": [int(end > len(prompt)) for _, end in encoded.offsets]}


def describe(tokenizer: Tokenizer, turns: str) -> dict[str, Any]:
    """The answer's tokens begin with one space, whether or not the tokenizer adds that."""
    adds_space = tokenizer.encode("a", add_special_tokens=False).tokens[0].startswith(SPACE)
    answer = tokenizer.encode(ANSWER[adds_space:], add_special_tokens=False).ids
    return {
        "ids": [each.ids for each in tokenizer.encode_batch(TEXTS)],
        "conversation": kinds.encode_conversation(tokenizer, turns, TALK),
        "pairs": [encode_pair(tokenizer, *pair) for pair in PAIRS],
        "answer": {"ids": answer, "content": tokenizer.decode(answer)},
    }


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    described = {}
    for name, (tokenizer, turns, class_name) in make_kinds().items():
        assert tokenizer.get_vocab_size() <= VOCABULARY, tokenizer.get_vocab_size()
        kinds.write_folder(FOLDER / name, tokenizer, turns, tokenizer_class=class_name)
        described[name] = describe(tokenizer, turns)
    variants = {name: encode_variant(*v, False) for name, v in list_changed_steps().items()}
    variants |= {name: encode_variant(*v, True) for name, v in CHANGED_SETTINGS.items()}
    inputs = {"texts": TEXTS, "talk": TALK, "pairs": PAIRS}
    expected = inputs | {"kinds": described, "variants": variants}
    (FOLDER / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
