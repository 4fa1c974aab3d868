"""`novelty`: a workflow in a folder of its own. This file declares it."""

from pydantic import Field

from spanwise.extension import FLOAT, INDEX, INT, TEXT, Paths, Reference, Table, TextsConfig, Workflow, describe


class NoveltyConfig(TextsConfig):
    """Measure the share of each document's n-grams that an index does not have."""

    arguments = ("texts",)
    texts: Paths = Field(description="Text, JSONL or Parquet: files, folders or globs.")
    index: str = Field(description="An index: NAME, or NAME@VERSION.")
    length: int = Field(4, gt=0, description="The tokens in an n-gram.")


NOVELTY_SCORES = Table("novelty_scores", document=TEXT, ngrams=INT, novel_share=FLOAT)
describe({NOVELTY_SCORES: "A document."}, {"ngrams": "How many it has.", "novel_share": "Those that the index lacks."})

SPEC = Workflow(
    "novelty",
    NoveltyConfig,
    run="run:novelty",
    findings="run:findings",
    tables=[NOVELTY_SCORES],
    headline=NOVELTY_SCORES,
    needs=[Reference(INDEX, ["index"])],
)
