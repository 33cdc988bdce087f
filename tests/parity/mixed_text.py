"""Seeded text with prose, code, numbers, emoji, other scripts and awkward spaces."""

import random

PIECES = [
    "The ferry left at dawn, and we didn't know it'd be the last one.",
    "SHE'LL SAY THEY'RE LATE; I'M SURE WE'VE TIME. It\u2019s O'Neill's 'quoted' turn.",
    "for (int i = 0; i < 1024; i++) {\n\tsum += x[i] * 0x1F;\n}\n",
    'def area(r):\n    return 3.14159 * r ** 2  # "about"\n\n\n',
    "<p class='a'>https://example.org/a?b=1&c=%20</p>",
    "1234567890 12,345.678 2e-10 \u00bd \u00b2 \u0663\u0664 \u2167 \uff11\uff12",
    "Größe, façade, cafe\u0301, A\u030angstro\u0308m, \u212b, ſ'ſ, İstanbul",
    "Паром ушёл на рассвете.",
    "Το πλοίο έφυγε την αυγή.",
    "渡船在黎明时离开了。フェリーは夜明けに出た。",
    "배는 새벽에 떠났다 \u1112\u1161\u11ab \uac00\u11a7",
    "غادرت العبّارة عند الفجر. המעבורת יצאה.",
    "नौका भोर में चली गई। เรือออกตอนรุ่งสาง",
    "\U0001f600 \U0001f469\u200d\U0001f469\u200d\U0001f467 \U0001f1ee\U0001f1f8 \u2764\ufe0f",
    "<|endoftext|>",
    "<|im_start|>user\nhi<|im_end|> <|im_end <|begin|>",
    "\x00\x04\x1c\x7f\u0085\u00a0\u00ad\u180e\u200b\u2028\u3000\ufeff\ufffd\U000e0001",
    "aaaaaaaaaaaaaaaaaaaaaaa ......... ==========",
]
JOINS = ["", " ", " ", "  ", "\n", "\n\n", "\t", " \n ", "\r\n", "     "]


def mixed_text(size: int, seed: int = 0) -> str:
    """At least `size` bytes. Every piece comes once whole, and then in random cuts."""
    draw = random.Random(seed)
    parts = [piece + "\n" for piece in PIECES]
    length = sum(len(part.encode()) for part in parts)
    while length < size:
        piece = draw.choice(PIECES)
        if draw.random() < 0.5:
            piece = piece[draw.randrange(len(piece)) :][: draw.randrange(1, 40)]
        parts.append(piece + draw.choice(JOINS))
        length += len(parts[-1].encode())
    return "".join(parts)
