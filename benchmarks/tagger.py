"""The accuracy of `style`'s parts of speech on a Universal Dependencies treebank, with its own words.

python -m benchmarks.tagger en_ewt-ud-test.conllu
"""

import sys
from pathlib import Path
from statistics import fmean

from spanwise.tasks.twikers.style.tagging import tag


def main() -> None:
    scored = []
    for sentence in Path(sys.argv[1]).read_text().split("\n\n"):
        rows = [row for line in sentence.splitlines() if (row := line.split("\t"))[0].isdigit()]
        found = tag([row[1] for row in rows])
        scored += [(row[1], name == row[3].replace("PART", "ADP")) for name, row in zip(found, rows, strict=True)]
    print(f"{fmean(right for _, right in scored):.1%} of {len(scored):,} words")
    lettered = [right for word, right in scored if word.isalpha()]
    print(f"{fmean(lettered):.1%} of the {len(lettered):,} that are all letters, which alone enter a profile")


if __name__ == "__main__":
    main()
