"""Compares the Parquet reader with pyarrow, on every encoding, codec and version of pages.

parquet_files.py BUILD/tests/unit/print_records
"""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from make_format_goldens import ENCODINGS, as_json, draw_table

CODECS = ["none", "snappy", "gzip", "zstd"]
SIZES = [(0, 1, 1), (1, 1, 1), (129, 50, 1), (1500, 1100, 2000)]  # rows, in a group; a page's bytes


def main() -> int:
    failures = 0
    cases = list(itertools.product(ENCODINGS, CODECS, ["1.0", "2.0"], SIZES))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.parquet"
        for seed, (encoding, codec, version, (rows, group, page)) in enumerate(cases):
            table = draw_table(rows, seed)
            pq.write_table(
                table,
                path,
                compression=codec,
                data_page_version=version,
                row_group_size=group,
                data_page_size=page,
                write_batch_size=min(page, 300),
                **ENCODINGS[encoding],
            )
            found = json.loads(subprocess.check_output([sys.argv[1], path]))
            if found["error"] or found["records"] != as_json(table):
                failures += 1
                print("differs:", encoding, codec, version, rows, found["error"])
    print(f"{len(cases) - failures} of {len(cases)} files agree")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
