"""The accuracy of `style`'s parts of speech on a Universal Dependencies treebank, with its own words.

python -m benchmarks.tagger en_ewt-ud-test.conllu
"""

import sys
from pathlib import Path
from statistics import fmean

from spanwise.tasks.twikers.style.tagging import tag


def main() -> None:
    right = []
    for sentence in Path(sys.argv[1]).read_text().split("\n\n"):
        rows = [row for line in sentence.splitlines() if (row := line.split("\t"))[0].isdigit()]
        found = tag([row[1] for row in rows])
        right += [name == row[3].replace("PART", "ADP") for name, row in zip(found, rows, strict=True)]
    print(f"{fmean(right):.1%} of {len(right):,} words")


if __name__ == "__main__":
    main()
