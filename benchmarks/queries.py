"""Questions to an index of the novels, each checked against a scan of their text or their tokens.

python -m benchmarks.queries CORPUS WORKSPACE
"""

import argparse
import re
from functools import partial

import numpy as np

import spanwise
from benchmarks.measure import one_core, require, run_spanwise, seconds

LOOSE = {"ignore_case": True, "ignore_spacing": True, "whole_words": True}


def fastest_ms(ask) -> str:
    return f"{1000 * min(seconds(ask) for _ in range(3)):,.1f} ms"


def text_queries(open_index) -> None:
    texts = [document.text for document in open_index().documents()]
    for query in ("dark and stormy", "whale", "of the", "the"):
        expression = re.compile(r"\b" + r"\s+".join(query.split()) + r"\b", re.IGNORECASE)
        counts = []
        scan = seconds(lambda: counts.extend(len(expression.findall(text)) for text in texts))  # noqa: B023
        index = open_index()
        found = index.count(query, **LOOSE), index.count(query, documents=True, **LOOSE)
        require(found == (sum(counts), np.count_nonzero(counts)), query)
        count = fastest_ms(partial(index.count, query, **LOOSE))
        # An index remembers its last question, so each sample is drawn from a new one.
        sample = fastest_ms(lambda: open_index().select(query, **LOOSE).sample(10))  # noqa: B023
        print(f"| `{query}` | {found[0]:,} | {count} | {sample} | {1000 * scan:,.0f} ms |")


def trigrams(index) -> list[int]:
    keys = []
    for document in index.documents():
        tokens = document.tokens
        keys.append(tokens[:-2] << 32 | tokens[1:-1] << 16 | tokens[2:])
    return np.sort(np.unique(np.concatenate(keys), return_counts=True)[1])[::-1][:100].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("workspace")
    options = parser.parse_args()
    here = "--workspace", options.workspace
    run_spanwise("index", f"{options.corpus}/reference", "--name", "books", *here)
    open_index = partial(spanwise.open_index, "books", options.workspace)
    with one_core():
        text_queries(open_index)
    for query in ("select sum(tokens) from documents", "select count(*) from documents where text like '%whale%'"):
        print(query, fastest_ms(partial(spanwise.sql, query, index="books", workspace=options.workspace)))
    print(
        f"count, whole process: {run_spanwise('count', 'books', 'of the', '--ignore-case', *here).wall_seconds:.1f} s"
    )
    for length in (3, 8, 50):
        done = run_spanwise("ngrams", "books", "--length", length, "--top", 100, *here)
        print(f"ngrams of {length}: {done.work_seconds:.1f} s")
        if length == 3:
            require([row["count"] for row in done.result["ngrams"]] == trigrams(open_index()), "trigrams")
    for rare in ((), ("--rare",)):
        done = run_spanwise(
            "trace", f"{options.corpus}/eval-books", "--index", "books", "--min-length", 5, *rare, *here
        )
        print(f"trace {' '.join(rare)}: {done.work_seconds:.1f} s", done.result["datasets"])


if __name__ == "__main__":
    main()
