"""Writes the Parquet files of the tests with pyarrow, which writes those on the hub."""

import pyarrow as pa
import pyarrow.parquet as pq

ROWS = [
    {
        "text": 'é "one"\n',
        "ids": [1, None, 3],
        "messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": None}],
        "nested": {"z": [[1.5], []], "a": True},
        "raw": b"bytes",
    },
    {"text": None, "ids": [], "messages": None, "nested": {"z": None, "a": False}, "raw": b"\xff"},
    {"text": "", "ids": None, "messages": [], "nested": None, "raw": None},
]

for codec in ("snappy", "zstd"):
    pq.write_table(pa.Table.from_pylist(ROWS), f"{codec}.parquet", compression=codec, row_group_size=2, store_schema=False)
