"""A file is read as what it holds or refused with the cause, whatever its name."""

import bz2
import gzip
import io
import json
import lzma
import tarfile

import pytest
from data_files import as_lines, pairs, start_tokenize, text_of, written
from harness import ROOT, SLOWED, read_metrics

TABLE = "is a table (CSV or TSV)"
ROWS = 'What is 1+1?,2\n"Say ""a, b""","a, b\nand more"\nWhy?,Because\n'


def as_tar(text):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as out:
        member = tarfile.TarInfo("d.txt")
        member.size = len(text)
        out.addfile(member, io.BytesIO(text))
    return archive.getvalue()


REFUSED = {
    "python's repr": ("{'prompt': 'a', 'completion': 'b'}\n", "line 1, is not one valid JSON"),
    "csv with other names": ("english,french\nYes,Oui\nNo,Non\n", '"english", "french"'),
    "gzip twice": (gzip.compress(gzip.compress(b"text")), "is compressed twice"),
    "lzma": (lzma.compress(b"text", lzma.FORMAT_ALONE), "unpack it with unlzma"),
    "tar": (as_tar(b"text"), "is a tar archive"),
    "compressed tar": (bz2.compress(as_tar(b"text")), "is a tar archive"),
    "start of parquet": (b"PAR1\x15\x04\x15", "is cut off"),
    "pdf": (b"%PDF-1.7\n", "is a PDF"),
}

PAIR = {"prompt": "Well, why?", "completion": "So"}
READ = {
    "csv": 'prompt,completion\n"Well, why?",So\n',
    "csv with spaces": '"Prompt", "Completion"\n"Well, why?", "So"\n',
    "csv with titles": "\ufeffsep=;\r\nExport;\r\n\r\nPrompt;Completion\r\nWell, why?;So\r\n;\r\n",
    "tsv of Excel": "prompt\tcompletion\r\nWell, why?\tSo\r\n".encode("utf-16"),
    "array with NaN": json.dumps([PAIR | {"input": float("nan")}]),
    "spread record": json.dumps(PAIR, indent=2),
    "xz": lzma.compress(as_lines([PAIR]).encode()),
}

TEXTS = {
    "prose": "Well, she said, it rains.\nYes, he said, it does.\nSo, said both, we stay.\n",
    "verse": "Question, and wait\nAnswer, too late\nSilence, the gate\n",
    "a list of words": "red,green\nand then some prose\nblue,black\n",
    "a play": "ANNA\tWho is there?\nBEN\tOnly me.\nANNA\tCome in.\n",
    "a block of code": '{\n    int text = 1, prompt = 2;\n    puts("text");\n}\n',
    "a table in code": '{"text", 1},\n{"prompt", 2},\n',
    "a sentence on JSON": '{"text": "a"} is a record.',
    "front matter": '{\n  "summary": "a"\n}\n\n# Title\n\nText.\n',
    "a link": '["Quoted"](page.md) begins this.\n',
    "a footnote": "[1] A source.\n[2] Another.\n",
    "a table in Markdown": "| prompt | completion |\n|---|---|\n| a | b |\n",
    "csv in Markdown": "# Format\n\n```\nprompt,completion\na,b\nc,d\n```\n",
    "a log": "2024-05-01 12:00:00,250 INFO started\n" * 40,
    "a log of log4j": "2024-05-01T12:00:00,250 INFO started\n" * 40,
    "a log in colours": "\x1b[1;32mINFO\x1b[0m started\n" * 40,
    "a log with tabs": "2024-05-01 12:00:00\tINFO\tIt has started.\n" * 40,
    "verse with commas at its ends": "The rain came down,\n" * 4,
    "Chinese verse": "床前明月光,疑是地上霜。\n" * 4,
    "statements": "a=1;\nb=2;\nc=3;\n",
    "numbered lines": "1.\tGo left.\n2.\tGo right.\n3.\tStop.\n",
    "LaTeX": "{\\bf Bold} words\n",
}


@pytest.mark.parametrize("name", ["d.txt", "d.JSONL"])
@pytest.mark.parametrize("kind", REFUSED)
def test_a_format_that_is_not_supported_is_refused_by_its_contents(cluster, kind, name):
    contents, message = REFUSED[kind]
    start_tokenize(cluster, written(cluster, name, contents)).expect(1, name, message)


@pytest.mark.parametrize("name", ["d.txt", "d.JSONL"])
@pytest.mark.parametrize("kind", READ)
def test_a_format_is_known_by_its_contents(cluster, kind, name):
    assert text_of(start_tokenize(cluster, written(cluster, name, READ[kind]))) == "Well, why?So\n"


def test_compressed_text_is_text(cluster):
    packed = written(cluster, "d.txt.gz", gzip.compress(TEXTS["prose"].encode("utf-16")))
    assert text_of(start_tokenize(cluster, packed)) == TEXTS["prose"]


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("d.CSV", ROWS, TABLE),
        ("d.tsv", "a b.\n", TABLE),
        ("d.br", b"\x8b\x01\x80text\x03", "compressed"),
    ],
)
def test_one_without_a_header_is_refused_by_its_name(cluster, name, contents, message):
    start_tokenize(cluster, written(cluster, name, contents)).expect(1, name, message)


@pytest.mark.parametrize(
    "contents",
    [
        ROWS,
        "Question in words,Its answer\n" + ROWS * 20,
        "Who is it?;Me, of course\r\nWhere?;Here\r\nWhen?;Now\r\n",
        '"a", "b, c"\n"d", "e"\n"f", "g"\n',
        "5.1,3.5,setosa\n4.9,3.0,setosa\n7.0,3.2,versicolor\n",
        "Go on.\tContinue.\nI see.\tJe vois.\nWho won?\tQui a gagné ?\n".encode("utf-16"),
    ],
)
def test_a_table_without_a_known_header_is_refused_by_its_rows(cluster, contents):
    start_tokenize(cluster, written(cluster, "d.txt", contents)).expect(1, TABLE, "jq -Rsc")


@pytest.mark.parametrize("name", ["d.txt", "d"])
@pytest.mark.parametrize("kind", TEXTS)
def test_text_that_only_resembles_a_format_is_text(cluster, kind, name):
    assert text_of(start_tokenize(cluster, written(cluster, name, TEXTS[kind]))) == TEXTS[kind]


def test_source_code_and_markdown_are_text(cluster):
    for folder in ["docs", "common", "client/include"]:
        start_tokenize(cluster, ROOT / folder).expect(0)


@pytest.mark.parametrize("name", ["d.txt", "d", "d.csv"])
def test_json_lines_are_records_under_any_name(cluster, name):
    assert text_of(start_tokenize(cluster, written(cluster, name, pairs(2)))) == "q000=q\nq001=q\n"


@pytest.mark.skipif(SLOWED, reason="it tokenizes megabytes")
def test_the_cache_tells_apart_the_ways_in_which_one_file_is_read(cluster):
    def start(data, *flags, **variables):
        return cluster.start(*cluster.hptrain("--data", data, "--steps", 1, *flags), **variables)

    text = written(cluster, "d.txt", "so much text\n" * 400_000)
    start(text).expect(0)
    (cluster.folder / "link.jsonl").symlink_to(text)
    start("link.jsonl").expect(1, "link.jsonl, line 1, is not one valid JSON record")

    records = written(cluster, "d.jsonl", as_lines([{"text": "so much text" * 2}] * 130_000))
    start(records).expect(0)
    start(records, "--seq-len", 32).expect(0)
    start(records, "--seq-len", 32, HP_CACHE_DIR=cluster.folder / "fresh").expect(0)
    *_, whole, _, packed, _, fresh = read_metrics(cluster.metrics)
    assert whole["weights_hash"] != packed["weights_hash"] == fresh["weights_hash"]
