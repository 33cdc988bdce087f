"""The folder of a data set from the hub, and patterns of files."""

from data_files import pairs, start_tokenize, text_of, written
from harness import TEXT

SHARD = (TEXT.parent / "formats/pairs.parquet").read_bytes()
SHARD_TEXT = "q000=q\nq001=q\nq002=q\n"
CARD = """---
license: mit
configs:
- config_name: first
  data_files:
  - split: train
    path: one/train*
- config_name: second
  {}
  data_files:
    - "two/*.jsonl"
tags:
- one/train*
---
# A data set
"""


def test_a_folder_in_the_hubs_cache_is_its_main_snapshot(cluster):
    repository = cluster.folder / "datasets--ann--sums"
    commit = "0f" * 20
    written(cluster, repository / "refs/main", commit)
    written(cluster, repository / "blobs/shard", SHARD)
    written(cluster, repository / "blobs/card", "---\nlicense: mit\n---\n")
    written(cluster, repository / "snapshots" / ("1e" * 20) / "train.jsonl", pairs(1, "old"))
    snapshot = repository / "snapshots" / commit
    (snapshot / "data").mkdir(parents=True)
    (snapshot / "README.md").symlink_to("../../blobs/card")
    for name in ["train-00000-of-00003", "train-00001-of-00003", "test-00000-of-00001"]:
        (snapshot / f"data/{name}.parquet").symlink_to("../../../blobs/shard")
    for folder in [repository, snapshot]:
        run = start_tokenize(cluster, folder)
        assert text_of(run) == SHARD_TEXT * 2
        assert "has only 2 of the 3 files data/train-*" in run.err
        assert "not used: data/test-00000-of-00001.parquet" in run.err


def test_of_several_configurations_the_default_trains_or_none(cluster):
    first = written(cluster, "d/one/train.jsonl", pairs(1, "a"))
    second = written(cluster, "d/two/train.jsonl", pairs(1, "b"))
    written(cluster, "d/README.md", CARD.format("default: true"))
    assert text_of(start_tokenize(cluster, "d")) == "b000=b\n"
    written(cluster, "d/README.md", CARD.format("# none"))
    start_tokenize(cluster, "d").expect(1, "2 configurations", "first, second", "'d/one/train*'")
    assert text_of(start_tokenize(cluster, first.parent)) == "a000=a\n"
    second.unlink()
    assert text_of(start_tokenize(cluster, "d")) == "a000=a\n"


def test_two_series_of_shards_need_a_pattern(cluster):
    for name in ["gen-00000-of-00001", "sft-00000-of-00002-9a", "sft-00001-of-00002-c4"]:
        written(cluster, f"d/data/train_{name}.parquet", SHARD)
    start_tokenize(cluster, "d").expect(1, "data/train_sft", "as in 'd/data/train_gen-*'")
    assert text_of(start_tokenize(cluster, "d/data/train_sft-*")) == SHARD_TEXT * 2
    start_tokenize(cluster, "d/data/none-*").expect(1, "cannot open d/data/none-*")


def test_a_pattern_gives_files_of_any_formats_in_order_and_a_name_comes_first(cluster):
    written(cluster, "a1.csv", "prompt,completion\nx,y\n")
    written(cluster, "a2.jsonl.zst", (TEXT.parent / "formats/pairs.jsonl.zst").read_bytes())
    assert text_of(start_tokenize(cluster, "a[12]*")) == "xy\n" + SHARD_TEXT
    written(cluster, "a[12]*", pairs(1))
    assert text_of(start_tokenize(cluster, "a[12]*")) == "q000=q\n"
