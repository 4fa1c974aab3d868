"""Copying a benchmark's file without some of its items."""

import json
from collections.abc import Collection

from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.benchmarks.files import BenchmarkFile, nested_records
from spanwise.storage.readers.benchmarks.items import Item
from spanwise.storage.readers.formats.contents import read_text
from spanwise.storage.writers.records import Stretch, copy_without, json_like
from spanwise.storage.writers.streams import write_like


def copy_benchmark(benchmark: BenchmarkFile, dropped: Collection[Item], encoding: str | None, target: Location) -> None:
    """Write the file to `target` without the `dropped` items."""
    file = benchmark.file
    numbers = {number for number, item in zip(benchmark.numbers, benchmark.items, strict=True) if item in dropped}
    if not (benchmark.nested and numbers):
        copy_without(file, benchmark.layout, encoding, [Stretch(-1, 1, numbers)], target, benchmark.header)
        return
    text = read_text(file, encoding)
    whole = json.loads(text)
    for number, (holder, record, _) in enumerate(list(nested_records(whole, {})), 1):
        if number in numbers:
            holder[:] = [each for each in holder if each is not record]
    write_like(file, encoding, target, [json_like(text, [whole])])
