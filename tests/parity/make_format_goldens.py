"""Writes the Parquet and zstd files of goldens/formats with pyarrow, and what pyarrow reads back.

make_format_goldens.py
"""

import datetime
import decimal
import json
import math
import random
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(__file__).parent / "goldens/formats"
WORDS = ["a", "answer", "answers", "café", "日本語", "\n", '"', "\0", "🙂", ""]

CALL = pa.struct([("name", pa.string()), ("values", pa.list_(pa.int32()))])
MESSAGE = pa.struct([("role", pa.string()), ("content", pa.string()), ("calls", pa.list_(CALL))])
SCHEMA = pa.schema(
    [
        pa.field("text", pa.string(), nullable=False),
        ("messages", pa.list_(MESSAGE)),
        ("counts", pa.map_(pa.string(), pa.int64())),
        ("small", pa.int8()),
        ("large", pa.uint64()),
        ("unsigned", pa.uint32()),
        ("narrow", pa.float32()),
        ("wide", pa.float64()),
        ("flag", pa.bool_()),
        ("nothing", pa.null()),
    ]
)
DELTAS = {
    "text": "DELTA_BYTE_ARRAY",
    "messages.list.element.role": "DELTA_BYTE_ARRAY",
    "messages.list.element.content": "DELTA_LENGTH_BYTE_ARRAY",
    "messages.list.element.calls.list.element.values.list.element": "DELTA_BINARY_PACKED",
    "large": "DELTA_BINARY_PACKED",
    "narrow": "BYTE_STREAM_SPLIT",
    "wide": "BYTE_STREAM_SPLIT",
    "flag": "RLE",
}
ENCODINGS: dict[str, dict[str, Any]] = {
    "dictionary": {},
    "plain": {"use_dictionary": False},
    "outgrown": {"dictionary_pagesize_limit": 20},
    "delta": {"use_dictionary": False, "column_encoding": DELTAS},
}


def draw(kind: pa.DataType, generator: random.Random, nullable: bool = True) -> object:
    """A random value of a type, with nulls and empty lists at every level."""
    if pa.types.is_null(kind) or (nullable and generator.random() < 0.2):
        return None
    count = generator.randrange(4)
    if pa.types.is_struct(kind):
        return {field.name: draw(field.type, generator, field.nullable) for field in kind}
    if pa.types.is_map(kind):
        return [(key, draw(kind.item_type, generator)) for key in generator.sample("abcd", count)]
    if pa.types.is_list(kind):
        return [draw(kind.value_type, generator) for _ in range(count)]
    if pa.types.is_string(kind):
        return "".join(generator.choices(WORDS, k=count))
    if pa.types.is_floating(kind):
        return generator.choice([generator.gauss(0, 1e6), math.nan, -math.inf, 0.1])
    if pa.types.is_boolean(kind):
        return count > 1
    lowest = -(1 << (kind.bit_width - 1)) if pa.types.is_signed_integer(kind) else 0
    return lowest + generator.getrandbits(generator.choice([2, kind.bit_width]))


def draw_table(rows: int, seed: int) -> pa.Table:
    generator = random.Random(seed)
    records = [draw(pa.struct(SCHEMA), generator, nullable=False) for _ in range(rows)]
    return pa.Table.from_pylist(records, SCHEMA)


def plain(value: object) -> object:
    """What docs/formats.md says of numbers that JSON lacks."""
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [plain(inner) for inner in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, int) and value >= 1 << 63 else value


def as_json(table: pa.Table) -> object:
    return plain(table.to_pylist(maps_as_pydicts="strict"))


def write(name: str, table: pa.Table, **options: Any) -> Path:
    path = FOLDER / f"{name}.parquet"
    pq.write_table(table, path, store_schema=False, write_statistics=False, **options)
    return path


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    table = draw_table(40, seed=0)
    pages = {"data_page_size": 64, "write_batch_size": 16}
    paths = [
        write("dictionary-snappy-v1", table, compression="snappy", row_group_size=30),
        write("outgrown-gzip-v2", table, compression="gzip", data_page_version="2.0", **pages,
              **ENCODINGS["outgrown"]),
        write("plain-none-v1", table, compression="none", write_page_checksum=True, **pages,
              **ENCODINGS["plain"]),
        write("delta-zstd-v2", table, compression="zstd", data_page_version="2.0",
              **ENCODINGS["delta"]),
    ]  # fmt: skip
    assert all(as_json(pq.read_table(path)) == as_json(table) for path in paths)
    (FOLDER / "rows.json").write_text(json.dumps(as_json(table)) + "\n")

    pairs = [{"prompt": f"q{n:03}=", "completion": "q"} for n in range(3)]
    write("pairs", pa.Table.from_pylist(pairs))
    write("brotli", pa.Table.from_pylist(pairs), compression="brotli")
    price = [decimal.Decimal("1.50")]
    others = {"price": price, "digest": [b"\xff"], "day": [datetime.date(1970, 1, 3)]}
    write("other-types", pa.table({"text": [b"bytes"], **others}))
    write("decimal-text", pa.table({"text": price}))
    texts = pa.array(['"a\\nb"', '[{"text": "c"}]', None, "1"], pa.json_())
    cells = pa.ListArray.from_arrays([0, 4], texts)
    write("json-type", pa.table({"contents": cells}), compression="none")
    lines = "".join(json.dumps(pair) + "\n" for pair in pairs).encode()
    (FOLDER / "pairs.jsonl.zst").write_bytes(pa.compress(lines, "zstd", asbytes=True))


if __name__ == "__main__":
    main()
