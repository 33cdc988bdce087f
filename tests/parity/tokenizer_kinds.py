"""Builds tokenizers with the steps, added tokens and settings that each family of models has."""

import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import sentencepiece
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

SPACE = "\u2581"
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
CL100K = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# What comes first in a conversation, before a user's turn, between that and the answer, and last
# in the answer; and what follows.
TURNS = {
    "llama2": ("", "<|user|>\n", "</s>\n<|assistant|>\n", "</s>", "\n"),
    "mistral": ("<s>", "[INST] ", "[/INST] ", "</s>", ""),
    "phi3": ("", "<|user|>\n", "<|end|>\n<|assistant|>\n", "<|end|>", "\n"),
    "gemma": ("<bos>", "<turn>user\n", "<end_of_turn>\n<turn>model\n", "<end_of_turn>", "\n"),
    "plain": ("", "User: ", "\nAssistant: ", "\n\n", ""),
}


def make_template(turns: str) -> str:
    first, user, assistant, end, after = TURNS[turns]
    asked = f"{{{{ {user!r} + m.content + {assistant!r} }}}}"
    said = (
        f"{{% generation %}}{{{{ m.content + {end!r} }}}}{{% endgeneration %}}{{{{ {after!r} }}}}"
    )
    loop = f"{{% if m.role == 'user' %}}{asked}{{% else %}}{said}{{% endif %}}"
    return f"{{{{ {first!r} }}}}{{% for m in messages %}}{loop}{{% endfor %}}"


def encode_conversation(tokenizer: Tokenizer, turns: str, texts: list[str]) -> dict[str, Any]:
    """The ids, and by the offsets of `tokenizers` those that overlap an answer."""
    text, user, assistant, end, after = TURNS[turns]
    answered: set[int] = set()
    for question, answer in zip(texts[::2], texts[1::2], strict=True):
        text += user + question + assistant
        answered.update(range(len(text), len(text + answer + end)))
        text += answer + end + after
    encoded = tokenizer.encode(text, add_special_tokens=False)
    trained = [int(not answered.isdisjoint(range(*offsets))) for offsets in encoded.offsets]
    return {"ids": encoded.ids, "trained": trained}


def train_pieces(text: str, count: int) -> list[str]:
    """SentencePiece's BPE with the settings of Llama 2, less its special tokens and bytes."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text.replace("\0", "").split("\n")),
        model_writer=model,
        model_type="bpe",
        vocab_size=3 + len(BYTES) + count,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        split_digits=True,
        minloglevel=2,
    )
    return read_pieces(model.getvalue())


def read_pieces(model: bytes) -> list[str]:
    """The ordinary pieces of a tokenizer.model, the earliest merge first."""
    read = sentencepiece.SentencePieceProcessor(model_proto=model)
    ids = [i for i in range(len(read)) if not (read.is_control(i) or read.is_byte(i))]
    ranked = sorted((i for i in ids if not read.is_unknown(i)), key=lambda i: -read.get_score(i))
    return [read.id_to_piece(i) for i in ranked]


def make_fallback_bpe(first: list[str], pieces: list[str]) -> Tokenizer:
    """As `transformers` converts a tokenizer.model: every split of a piece is a merge."""
    vocab = {text: id_ for id_, text in enumerate(dict.fromkeys([*first, *BYTES, *pieces]))}
    splits = ((piece[:at], piece[at:]) for piece in pieces for at in range(1, len(piece)))
    merges = [(left, right) for left, right in splits if left in vocab and right in vocab]
    return Tokenizer(
        models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )


def add_special(tokenizer: Tokenizer, texts: Iterable[str], rstrip: bool = False) -> None:
    tokenizer.add_special_tokens([AddedToken(t, normalized=False, rstrip=rstrip) for t in texts])


def begin_with(tokenizer: Tokenizer, token: str) -> None:
    known = [(token, tokenizer.token_to_id(token))]
    tokenizer.post_processor = processors.TemplateProcessing(f"{token} $A", None, known)


def undo_spaces(tokenizer: Tokenizer, strips: bool) -> None:
    steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * strips)


def make_llama2(pieces: list[str]) -> Tokenizer:
    special = ["<unk>", "<s>", "</s>"]
    tokenizer = make_fallback_bpe(special, pieces)
    steps = [normalizers.Prepend(SPACE), normalizers.Replace(" ", SPACE)]
    tokenizer.normalizer = normalizers.Sequence(steps)
    add_special(tokenizer, special)
    begin_with(tokenizer, "<s>")
    undo_spaces(tokenizer, strips=True)
    return tokenizer


def make_mistral(pieces: list[str]) -> Tokenizer:
    special = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]"]
    tokenizer = make_fallback_bpe(special, pieces)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(SPACE, "first", split=False)
    add_special(tokenizer, special)
    begin_with(tokenizer, "<s>")
    undo_spaces(tokenizer, strips=True)
    return tokenizer


def make_phi3(pieces: list[str]) -> Tokenizer:
    tokenizer = make_llama2(pieces)
    tokenizer.post_processor = processors.TemplateProcessing("$A")
    add_special(tokenizer, ["<|endoftext|>"])
    add_special(tokenizer, ["</s>", "<|assistant|>", "<|end|>", "<|user|>"], rstrip=True)
    return tokenizer


def make_gemma(pieces: list[str], longest_run: int, unused: int, version: int = 3) -> Tokenizer:
    """Runs of white space, some tags and the unused tokens are added tokens in the vocab."""
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<turn>", "<end_of_turn>"]
    lengths = range(2, longest_run + 1)
    spaces = [SPACE * length for length in lengths]
    plain = ["\n", *("\n" * length for length in lengths), *spaces, "</p>"]
    plain += [f"<unused{number}>" for number in range(unused)]
    tokenizer = make_fallback_bpe(special + plain, list(dict.fromkeys(spaces + pieces)))
    tokenizer.normalizer = normalizers.Replace(" ", SPACE)
    if version == 3:
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    add_special(tokenizer, special)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in plain])
    begin_with(tokenizer, "<bos>")
    undo_spaces(tokenizer, strips=False)
    return tokenizer


def train_byte_level(text: str, count: int, kind: str) -> Tokenizer:
    """The kind is "tekken", "olmo2" or "qwen3"."""
    split = {
        "tekken": pre_tokenizers.Split(Regex(TEKKEN), "isolated"),
        "olmo2": pre_tokenizers.Split(Regex(CL100K), "removed", invert=True),
        "qwen3": pre_tokenizers.Split(Regex(CL100K.replace("{1,3}", "")), "isolated"),
    }[kind]
    tokenizer = Tokenizer(models.BPE(ignore_merges=kind == "tekken"))
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, last])
    tokenizer.decoder = decoders.ByteLevel()
    if kind == "qwen3":
        tokenizer.normalizer = normalizers.NFC()
    trainer = trainers.BpeTrainer(
        vocab_size=count,
        special_tokens=["<unk>", "<s>", "</s>", "[INST]", "[/INST]"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer


def write_folder(folder: Path, tokenizer: Tokenizer, turns: str, **settings: Any) -> None:
    """The end token is the first of the usual ones that the tokenizer has."""
    ends = ["<|endoftext|>", "<|end_of_text|>", "<eos>", "</s>"]
    end = next(text for text in ends if tokenizer.token_to_id(text) is not None)
    settings = {"eos_token": end, "chat_template": make_template(turns)} | settings
    folder.mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=tokenizer.get_vocab_size() > 1000)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings) + "\n")
