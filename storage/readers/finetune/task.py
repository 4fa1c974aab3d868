"""A task's two splits, read together, so that a label means the same in both."""

from collections import Counter
from dataclasses import dataclass, replace

from spanwise.storage.errors import InputError
from spanwise.storage.readers.finetune.examples import Example, no_examples, read_examples
from spanwise.storage.readers.finetune.layouts import HEAD_KINDS, Layout, Stated
from spanwise.storage.readers.finetune.splits import Splits
from spanwise.storage.readers.formats.values import as_number
from spanwise.storage.readers.labels import minus_one_is_missing, usual_spellings, warn_of_missing
from spanwise.storage.readers.summary import InputSummary


@dataclass(frozen=True)
class TaskExamples:
    """`scored` is empty if the task has no such files, or they have no labels."""

    layout: Layout
    format: str
    training: list[Example]
    scored: list[Example]
    left_out: dict[str, int]
    warnings: list[str]

    @property
    def classes(self) -> Counter[str]:
        """How many examples have each class, if it is a task with classes."""
        examples = (*self.training, *self.scored) if self.layout.kind == "classification" else ()
        return Counter(example.target for example in examples)

    def summary(self, splits: Splits, dropped: int = 0) -> InputSummary:
        """Return how `splits` were read. dropped: how many of the examples have been left out since."""
        layout = self.layout
        columns = {"text": layout.texts, "choices": layout.choices, "target": layout.target, "context": layout.context}
        kept = len(self.training) + len(self.scored) - dropped
        return InputSummary.of([*splits.training, *splits.scored], self.format, kept, self.classes, **columns)


def read_task(splits: Splits, stated: Stated) -> TaskExamples:
    """Return all of a task's examples."""
    left_out = Counter[str]()
    warnings: list[str] = []
    read = read_examples(splits.training, stated, left_out)
    layout = read.layout
    training = read.examples
    scored = read_examples(splits.scored, replace(stated, kind=layout.kind), left_out).examples if splits.scored else []
    if splits.scored and not scored and not left_out["unlabelled"]:
        raise no_examples(splits.scored[0])
    if layout.kind in HEAD_KINDS:
        fills_split = {as_number(example.target) for example in scored} == {-1} and len(scored) > 1
        labels = {example.target for example in (*training, *scored)}
        is_scale = layout.kind == "regression"
        if minus_one_is_missing(labels, stated.minus_one, warnings.append, is_scale=is_scale, fills_split=fills_split):
            training = _labelled(training, left_out)
            scored = _labelled(scored, left_out)
    if not training and left_out["unanswered"]:
        raise InputError(
            f"no chat in {splits.training[0].location} has an answer from the assistant.\n"
            "If the answers are in a column of their own, name it with --label-column."
        )
    if not training:
        raise no_examples(splits.training[0])
    if layout.kind == "classification":
        counts = Counter(dict.fromkeys((example.target for example in scored), 0))
        counts.update(example.target for example in training)
        warn_of_missing(counts, warnings.append)
        usual = usual_spellings(counts, warnings.append)
        training, scored = (_respelled(split, usual) for split in (training, scored))
    return TaskExamples(layout, read.format, training, scored, dict(+left_out), warnings)


def preview_task(splits: Splits, stated: Stated) -> Layout:
    """Read the start of each split's first file, raise what is wrong there, and return the layout."""
    layout = read_examples(splits.training[:1], stated, Counter(), whole=False).layout
    if splits.scored:
        read_examples(splits.scored[:1], replace(stated, kind=layout.kind), Counter(), whole=False)
    return layout


def _labelled(examples: list[Example], left_out: Counter[str]) -> list[Example]:
    kept = [example for example in examples if as_number(example.target) != -1]
    left_out["unlabelled"] += len(examples) - len(kept)
    return kept


def _respelled(examples: list[Example], usual: dict[str, str]) -> list[Example]:
    return [replace(each, target=usual[each.target]) if each.target in usual else each for each in examples]
