"""Each reader gives the records that Python or pyarrow wrote, or names what is wrong."""

import bz2
import csv
import gzip
import io
import json
import lzma

import pytest
from data_files import as_lines, written
from harness import BUILD, SANITIZED, TEXT

GOLDENS = TEXT.parent / "formats"
PAIRS = [
    {"prompt": "What is 1+1?", "completion": " 2"},
    {"prompt": 'Say "a, b; c"', "completion": "a\tb\n\nand é, 日本語 🙂 ]}"},
    {"prompt": "answer", "completion": "\\"},
]
COMPRESSORS = {"gzip": gzip.compress, "xz": lzma.compress, "bzip2": bz2.compress}


def read_paths(cluster, *paths):
    run = cluster.start(BUILD / "tests/unit/print_records", *paths).expect(0)
    return [json.loads(line) for line in run.out.split("\n")[:-1]]


def read_all(cluster, suffix, files):
    paths = [written(cluster, name + suffix, contents).name for name, contents in files.items()]
    return dict(zip(files, read_paths(cluster, *paths), strict=True))


def assert_all_give(cluster, records, suffix, files):
    for name, found in read_all(cluster, suffix, files).items():
        assert (found["error"], found["records"]) == ("", records), name


def assert_all_fail(cluster, suffix, cases):
    """`cases` has the contents of a file for each message."""
    files = {str(number): contents for number, contents in enumerate(cases.values())}
    for message, (name, found) in zip(cases, read_all(cluster, suffix, files).items(), strict=True):
        assert found["error"].startswith(name + suffix)
        assert message in found["error"]


def as_table(records, margin=(), **dialect):
    out = io.StringIO()
    rows = [records[0].keys(), *(record.values() for record in records)]
    csv.writer(out, **dialect).writerows([*margin, *row, *margin] for row in rows)
    return out.getvalue()


@pytest.mark.parametrize("suffix", [".json", ".txt", ""])
def test_json_has_any_layout(cluster, suffix):
    files = {
        "lines": as_lines(PAIRS),
        "array": json.dumps(PAIRS, ensure_ascii=False),
        "indented": json.dumps(PAIRS, indent="\t").replace("\n", "\r\n"),
        "spread": "".join(json.dumps(pair, indent=2) for pair in PAIRS),
        "commas": as_lines(PAIRS).replace("\n", ",\n\n"),
        "joined": "\ufeff" + json.dumps(PAIRS[:1]) + "\n" + json.dumps(PAIRS[1:]),
        "wide": json.dumps(PAIRS).encode("utf-16"),
    }
    assert_all_give(cluster, PAIRS, suffix, files)


def test_json_keeps_integers_and_the_order_of_keys(cluster):
    record = {"z": 1, "a": 1.0, "edge": -(2**63), "huge": 2**63, "missing": float("nan")}
    [found] = read_all(cluster, ".jsonl", {"d": as_lines([record])})["d"]["records"]
    assert json.dumps(found) == json.dumps(record | {"huge": str(2**63), "missing": None})


def test_a_record_has_the_line_on_which_it_begins(cluster):
    files = {"a.json": json.dumps(PAIRS, indent=1), "b.csv": "Title\n\n" + as_table(PAIRS)}
    found = read_all(cluster, "", files)
    assert found["a.json"]["places"] == [f"a.json, line {line}" for line in (2, 6, 10)]
    assert found["b.csv"]["places"] == [f"b.csv, line {line}" for line in (4, 5, 8)]
    assert found["b.csv"]["warnings"] == [
        "b.csv has its header on line 3; what is above that is not used"
    ]


def test_bad_json_is_named_by_its_line(cluster):
    good = '{"text": "a"}\n'
    cases = {
        "line 2, is not one valid JSON record: '}' expected": good + '{"text": "a"\n' + good * 9,
        "line 3, is not one valid JSON record: unexpected newline": good * 2
        + '{"text": "a\n'
        + good,
        "line 2, is not one valid JSON record: duplicate": good + '{"text": 1, "text": 2}',
        "near 'no', on line 4": '[\n{\n"a": 1,\n"text": no\n}]',
        "line 2, is not UTF-8 text (byte 0xE9)": good.encode() + b'{"text": "caf\xe9"}',
        "is cut off: the array that begins on line 1": "[" + good + "," + good,
        "maximum parsing depth": '{"text": ' + "[" * 3000 + "]" * 3000 + "}",
        "the limits are": '{"text": [' + "{}," * 2**18 + "{}]}",
    }
    assert_all_fail(cluster, ".jsonl", cases)


@pytest.mark.parametrize("suffix", [".CSV", ""])
def test_a_table_is_read_as_spreadsheets_save_it(cluster, suffix):
    plain = as_table(PAIRS)
    semicolons = as_table(PAIRS, delimiter=";")
    files = {
        "plain": plain,
        "unended": as_table(PAIRS, lineterminator="\n").rstrip(),
        "mac": plain.replace("\r\n", "\r"),
        "quoted": "\ufeff" + as_table(PAIRS, quoting=csv.QUOTE_ALL),
        "semicolons": semicolons,
        "bars": as_table(PAIRS, delimiter="|"),
        "unicode": as_table(PAIRS, delimiter="\t").encode("utf-16"),
        "declared": "sep=;\r\n" + semicolons,
        "title": "Questions, and answers;\r\n;\r\n" + semicolons,
        "title of a known word": "Summary,\r\n" + plain,
        "notes": "Made by:,Ann\r\nOn:,Monday\r\n\r\n" + plain,
        "empty rows": "\r\n" + plain.replace("\r\n", "\r\n,\r\n\r\n", 2) + " , \r\n",
        "empty columns": as_table(PAIRS, margin=["", ""]),
        "joined": as_table(PAIRS[:1]) + "\ufeff" + as_table(PAIRS[1:]),
    }
    assert_all_give(cluster, PAIRS, suffix, files)


def test_a_table_loses_no_cell(cluster):
    files = {
        "typed": 'Prompt , completion\na b , "c, d"\n',
        "index": ',text\n0,a 5" disk\n',
        "one column": 'text\nYes, and; no\n"a ""b"""\n',
        "other names": "english;french\nyes;oui\nanswer;réponse\n",
        "header alone": "prompt,completion\n",
    }
    found = {name: each["records"] for name, each in read_all(cluster, ".csv", files).items()}
    assert found == {
        "typed": [{"Prompt": "a b", "completion": "c, d"}],
        "index": [{"column 1": "0", "text": 'a 5" disk'}],
        "one column": [{"text": "Yes, and; no"}, {"text": 'a "b"'}],
        "other names": [
            {"english": "yes", "french": "oui"},
            {"english": "answer", "french": "réponse"},
        ],
        "header alone": [],
    }


def test_one_known_column_makes_a_table_of_a_file_without_a_suffix(cluster):
    files = {"alone": 'Text\n"a, b"\n```\n', "titled": 'Notes\n\nText,Who said it\n"a, b",Ann\n'}
    for found in read_all(cluster, "", files).values():
        assert [record["Text"] for record in found["records"]] == ["a, b"]


def test_an_ambiguous_table_is_refused_with_the_cause(cluster):
    header = "prompt,completion,\n"
    cases = {
        "line 3, has 3 cells, but the header has 2": header + "a,b\nWell, why?,So\n",
        "line 2, has 1 cell, but the header has 2": header + "a\nb,c\n",
        "line 2, opens a quote that is never closed": header + 'a,"b\nc,d\n',
        "line 2, has text after the quote": header + '"Hi," she said,b\n',
        "line 2, is not UTF-8 text (byte 0xE9)": header.encode() + b"caf\xe9,b\n",
        'two columns named "text"': "text,text\na,b\n",
        "may be separated by ',' or by ';'": "a,b;c\n1,2;3\n",
        "none of its first 16 rows is a header": "What is 1+1?,2\nWhy?,Because\n",
        "line 2, has over 16384 cells": header + "," * 20000,
    }
    assert_all_fail(cluster, ".csv", cases)


def test_records_may_lie_across_the_chunks_of_a_compressed_file(cluster):
    records = [{"prompt": "é" * (n * 499), "completion": f'{n}\n"'} for n in range(1, 40)]
    files = {
        "a.json.gz": gzip.compress(json.dumps(records).encode(), 1),
        "b.csv.gz": gzip.compress(as_table(records).encode("utf-16"), 1),
    }
    assert_all_give(cluster, records, "", files)


def test_compressed_files_may_be_joined_or_empty(cluster):
    first, rest = as_lines(PAIRS[:1]).encode(), as_lines(PAIRS[1:]).encode()
    joined = {name: pack(first) + pack(rest) for name, pack in COMPRESSORS.items()}
    assert_all_give(cluster, PAIRS, "", joined)
    assert_all_give(cluster, [], "", {name: pack(b"") for name, pack in COMPRESSORS.items()})


def test_a_compressed_file_that_is_cut_off_or_damaged_is_refused(cluster):
    whole = {name: pack(as_lines(PAIRS).encode()) for name, pack in COMPRESSORS.items()}
    whole["zstd"] = (GOLDENS / "pairs.jsonl.zst").read_bytes()
    files = {f"{name}-{cut}": whole[name][:-cut] for name in whole for cut in (1, 8, 30)}
    files["checksum"] = gzip.compress(as_lines(PAIRS).encode(), 0).replace(b"1+1", b"1+2")
    for name, stream in whole.items():
        files[f"{name}-appended"] = stream + as_lines(PAIRS).encode()
        files[f"{name}-second-cut"] = stream + stream[:12]
        files[f"{name}-second-damaged"] = stream + b"C" + stream[1:] + stream
    for name, found in read_all(cluster, "", files).items():
        assert f"{name} is cut off or damaged" in found["error"]


@pytest.mark.skipif(SANITIZED, reason="it reads 64 MiB")
def test_a_record_without_an_end_is_refused_at_the_limit(cluster):
    endless = gzip.compress(b"a" * 2**20) * 4096
    cases = {"line 1, goes on for 64.0 MiB": gzip.compress(b'{"text": "') + endless}
    assert_all_fail(cluster, ".jsonl.gz", cases)


def test_parquet_gives_the_rows_that_pyarrow_does(cluster):
    paths = sorted(GOLDENS.glob("*-v[12].parquet"))
    rows = json.loads((GOLDENS / "rows.json").read_text())
    assert len(paths) == 4
    for path, found in zip(paths, read_paths(cluster, *paths), strict=True):
        assert found["error"] == ""
        assert json.dumps(found["records"]) == json.dumps(rows)
        assert found["places"][-1] == f"{path}, row 40"


def test_parquet_of_other_types_names_the_columns_that_it_passes_over(cluster):
    [found] = read_paths(cluster, GOLDENS / "other-types.parquet")
    assert found["records"] == [{"text": "bytes", "day": 2}]
    price, digest = found["warnings"]
    assert '"price" of Parquet\'s type DECIMAL' in price
    assert '"digest" of Parquet\'s type BYTE_ARRAY' in digest


def test_parquet_of_the_type_json_gives_the_values_that_it_spells(cluster):
    whole = (GOLDENS / "json-type.parquet").read_bytes()
    records = [{"contents": ["a\nb", [{"text": "c"}], None, 1]}]
    assert_all_give(cluster, records, ".parquet", {"whole": whole})
    cases = {'row 1, has "element" of the type JSON, but': whole.replace(b'"c"}', b'"c",')}
    assert_all_fail(cluster, ".parquet", cases)


def test_a_table_whose_cells_have_lines_of_objects_is_no_json(cluster):
    cell = "[{'a': 1}\n {'a': 2}\n {'a': 3}\n {'a': 4}]"
    records = [{"id": "7", "messages": cell}]
    assert_all_give(cluster, records, ".csv", {"numpy": f'id,messages\n7,"{cell}"\n'})


def test_parquet_that_cannot_be_read_is_refused_by_name(cluster):
    plain = (GOLDENS / "plain-none-v1.parquet").read_bytes()
    cases = {
        "compressed with Brotli": (GOLDENS / "brotli.parquet").read_bytes(),
        '"text" of Parquet\'s type DECIMAL': (GOLDENS / "decimal-text.parquet").read_bytes(),
        "is cut off or damaged": plain[:-100],
        "a page fails its checksum": plain.replace(b"answer", b"ANSWER", 1),
        "is Parquet inside a compressed file": gzip.compress(plain),
    }
    assert_all_fail(cluster, ".parquet", cases)
