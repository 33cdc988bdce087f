#!/usr/bin/env python3
"""Checks each kind of tokenizer at its full size against `tokenizers` and llama.cpp.

    PYTHON_WITH_TRANSFORMERS tests/parity/real_tokenizers.py [--build DIR] [--keep DIR]
        [--llama-tokenize PROGRAM] [KIND...]

On a megabyte of mixed text the ids must be the same for a file, for records and for conversations,
in which the same tokens must train. It needs the packages sentencepiece and mistral-common, which
has Mistral's own vocabularies, and Debian's fortunes. Each kind's line says how real it is.
"""

import argparse
import importlib.util
import json
import os
import random
import re
import subprocess
import tempfile
import unicodedata
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import tokenizer_kinds as kinds
from huggingface_hub import hf_hub_download
from mixed_text import JOINS, mixed_text
from tokenizers import Tokenizer

FORTUNES = Path("/usr/share/games/fortunes")
HALF = 1 << 19
GEMMA_SIZE, GEMMA_UNUSED = 262_144, 6242
# llama.cpp's time is quadratic in the number of added tokens that a text has.
FOR_LLAMA_CPP = 150_000
FAILURES: list[str] = []


def mistral_file(name: str) -> Path:
    spec = importlib.util.find_spec("mistral_common")
    if not spec or not spec.origin:
        raise SystemExit("the package mistral-common is missing")
    return Path(spec.origin).parent / "data" / name


def mistral_pieces() -> list[str]:
    return kinds.read_pieces(mistral_file("tokenizer.model.v1").read_bytes())


def from_hub(name: str) -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))


@cache
def convert_tekken() -> Tokenizer:
    from transformers.integrations.mistral.tokenizer import MistralConverter  # noqa: PLC0415

    return MistralConverter(str(mistral_file("tekken_240911.json"))).converted()


@cache
def read_prose() -> str:
    return "".join(path.read_text() for path in sorted(FORTUNES.iterdir()) if not path.suffix)


def make_large_gemma(version: int) -> Tokenizer:
    """It has the whole characters' tokens of other vocabularies, and unused ones to fill up."""
    texts = []
    for source in [convert_tekken(), from_hub("HuggingFaceTB/SmolLM3-3B")]:
        texts += source.decode_batch([[id_] for id_ in range(source.get_vocab_size())])
    whole = [text.replace(" ", kinds.SPACE) for text in texts if not {"\ufffd", "\n"} & set(text)]
    pieces = [text for text in dict.fromkeys([*whole, *"".join(whole), *mistral_pieces()]) if text]
    upper = (piece.upper() for piece in pieces if len(piece.upper()) == len(piece) > 2)
    letters = {piece for piece in pieces if len(piece) == 1}
    pieces = list(dict.fromkeys(pieces + [piece for piece in upper if set(piece) <= letters]))
    return kinds.make_gemma(pieces[: GEMMA_SIZE - GEMMA_UNUSED - 300], 31, GEMMA_UNUSED, version)


BORROWED = "its steps, with the vocabulary of Mistral 7B"
KINDS: dict[str, tuple[str, str, Callable[[], Tokenizer]]] = {
    "llama2": (BORROWED, "llama2", lambda: kinds.make_llama2(mistral_pieces())),
    "phi3": (BORROWED, "phi3", lambda: kinds.make_phi3(mistral_pieces())),
    "mistral": ("the real vocabulary", "mistral", lambda: kinds.make_mistral(mistral_pieces())),
    "tekken": ("real, converted by transformers", "mistral", convert_tekken),
    "gemma2": ("its steps, with a made-up vocabulary", "gemma", lambda: make_large_gemma(2)),
    "gemma3": ("its steps, with a made-up vocabulary", "gemma", lambda: make_large_gemma(3)),
    "qwen3": (
        "its steps, trained here",
        "plain",
        lambda: kinds.train_byte_level(mixed_text(HALF) + read_prose(), 20_000, "qwen3"),
    ),
    "smollm3": ("real", "plain", lambda: from_hub("HuggingFaceTB/SmolLM3-3B")),
    "olmo2": ("real", "plain", lambda: from_hub("allenai/OLMo-2-0425-1B-Instruct")),
    "granite": ("real", "plain", lambda: from_hub("ibm-granite/granite-3.3-2b-instruct")),
}


def expect(found: list[Any], wanted: list[Any], what: str) -> None:
    same = len(os.path.commonprefix([found, wanted]))
    if found == wanted:
        print(f"  ok: {what}, {len(found)} of them", flush=True)
    else:
        print(f"  FAILED: {what}: at {same}, {found[same:][:4]} for {wanted[same:][:4]}")
        FAILURES.append(what)


def run(*words: object) -> str:
    done = subprocess.run([str(word) for word in words], capture_output=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{words[0]} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout.decode()


def make_parts(added: list[str]) -> list[str]:
    """Short texts of prose and of everything else, some with added tokens and white space."""
    draw = random.Random(0)
    text, parts, at = read_prose()[:HALF] + mixed_text(HALF), [], 0
    while at < len(text):
        length = draw.randrange(1, 300)
        token = draw.choice(JOINS) + draw.choice(added) + draw.choice(JOINS)
        parts.append(text[at : at + length] + (token if draw.random() < 0.2 else ""))
        at += length
    draw.shuffle(parts)
    return parts


def tokenize(options: argparse.Namespace, folder: Path, name: str, text: str) -> list[Any]:
    (folder / name).write_bytes(text.encode())
    lines = run(options.hptrain, "tokenize", "--model", folder, "--data", folder / name, "--json")
    return [json.loads(line) for line in lines.splitlines()]


def as_lines(records: list[Any]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def check_hptrain(options: argparse.Namespace, folder: Path, tokenizer: Any, turns: str) -> str:
    """Returns the whole text. Its first line decides that line ends stay as they are."""
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    parts = make_parts(added[:80])
    text = "First\n" + "".join(parts)
    [found] = tokenize(options, folder, "text.txt", text)
    expect(found["ids"], tokenizer.encode(text).ids, "the ids of a file")

    texts = [part + "." for part in parts if not part.startswith(("<s>", "<bos>"))]
    records = tokenize(options, folder, "texts.jsonl", as_lines([{"text": t} for t in texts]))
    wanted = [encoded.ids for encoded in tokenizer.encode_batch_fast(texts)]
    expect([record["ids"][:-1] for record in records], wanted, "records")

    said = [f"{part.strip()}!" for part in parts]
    talks = [said[at : at + 4] for at in range(0, len(said) - 3, 4)]
    roles = ["user", "assistant"] * 2
    messages = [[{"role": r, "content": c} for r, c in zip(roles, t, strict=True)] for t in talks]
    records = tokenize(
        options, folder, "talks.jsonl", as_lines([{"messages": m} for m in messages])
    )
    wanted = [kinds.encode_conversation(tokenizer, turns, talk) for talk in talks]
    expect(records, wanted, "conversations, with the tokens that train")
    return text


def check_llama_cpp(options: argparse.Namespace, folder: Path, tokenizer: Any, text: str) -> None:
    """The text lacks what docs/serving.md says that llama.cpp takes otherwise."""
    text = unicodedata.normalize("NFC", text[:FOR_LLAMA_CPP]).replace("\0", "")
    text = text.replace(kinds.SPACE, "")
    if folder.name == "tekken":
        text = "".join(each for each in text if not unicodedata.category(each).startswith("M"))
    for token in tokenizer.get_added_tokens_decoder().values():
        if token.rstrip:
            text = re.sub(rf"({re.escape(token.content)}[ \t\r\n]*)", r"\1x", text)
    if "Metaspace" in str(tokenizer.pre_tokenizer):
        text = "<s>" + text
    (folder / "prompt.txt").write_bytes(text.encode())
    (folder / "short.txt").write_text(read_prose()[:2000])
    with tempfile.TemporaryDirectory() as out:
        step = ["--from-scratch", "--steps", 1, "--seq-len", 8, "--out", out]
        run(options.hptrain, "--model", folder, "--data", folder / "short.txt", *step)
        run(options.hptrain, "export", "--model", out, "--gguf", folder / "m.gguf")
    flags = ["--ids", "--no-bos", "--no-escape", "--log-disable"]
    found = run(
        options.llama_tokenize, "-m", folder / "m.gguf", "-f", folder / "prompt.txt", *flags
    )
    expect(
        json.loads(found), tokenizer.encode(text, add_special_tokens=False).ids, "llama.cpp's ids"
    )


def check_kind(options: argparse.Namespace, folder: Path) -> None:
    origin, turns, make = KINDS[folder.name]
    if not folder.exists():
        made = make()
        kinds.write_folder(folder, made, turns)
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1}
        model = {"model_type": "llama", "num_hidden_layers": 1, "vocab_size": made.get_vocab_size()}
        (folder / "config.json").write_text(json.dumps(model | sizes))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    print(f"{folder.name} ({origin}; {tokenizer.get_vocab_size()} tokens)", flush=True)
    text = check_hptrain(options, folder, tokenizer, turns)
    if options.llama_tokenize:
        check_llama_cpp(options, folder, tokenizer, text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build/release"))
    parser.add_argument("--keep", type=Path, help="where the tokenizers' folders stay")
    parser.add_argument("--llama-tokenize", type=Path)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    options = parser.parse_args()
    options.hptrain = options.build / "bin/hptrain"
    with tempfile.TemporaryDirectory() as scratch:
        for kind in options.kinds:
            check_kind(options, (options.keep or Path(scratch)) / kind)
    raise SystemExit(1 if FAILURES else 0)


if __name__ == "__main__":
    main()
