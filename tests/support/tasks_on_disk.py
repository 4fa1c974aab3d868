"""Small tasks over the word tokenizer, and a way to train on one without a cluster."""

import json
import random
from dataclasses import replace

from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.finetune.layouts import Stated
from spanwise.storage.readers.finetune.splits import find_splits
from spanwise.storage.readers.finetune.task import preview_task
from spanwise.storage.workspace.commits import UnitStore
from spanwise.tasks.models.causal import resolve_model
from spanwise.tasks.twikers.finetune.encoding import Vocabulary
from spanwise.tasks.twikers.finetune.preparing import Limits, prepare
from spanwise.tasks.twikers.finetune.recipe import Recipe
from spanwise.tasks.twikers.finetune.templates import resolve_template
from spanwise.tasks.twikers.kernels.design import design_for
from tests.support.models import spell

# A chat template for the word tokenizer: w1 opens a user's turn, and w2 the assistant's.
WORD_TEMPLATE = (
    "{% for message in messages %}{{ 'w2' if message.role == 'assistant' else 'w1' }} {{ message.content }} </s> "
    "{% endfor %}{{ 'w2 ' if add_generation_prompt }}"
)


def record(kind, chooser):
    """The last word decides the answer, so a tiny model can learn it."""
    key = chooser.randrange(3)
    text = spell([*chooser.choices(range(20, 40), k=chooser.randint(1, 12)), 10 + key])
    return {
        "classification": {"text": text, "label": ["null", "NA", "<b>'"][key]},
        "regression": {"sentence1": "w5 w6", "sentence2": text, "score": 1000.5 + 100 * key},
        "choice": {"question": f"w{10 + key}", "choices": ["w50", "w51 w60", "w52"], "answer": key},
        "generation": {"question": f"w{10 + key}", "answer": f"w{50 + key} w60"},
        "text": {"text": spell([10, 11, 12] * chooser.randint(2, 9))},
        "chat": {
            "messages": [
                {"role": "user", "content": text},
                {"role": "assistant", "content": f"w{50 + key} w60"},
                {"role": "user", "content": f"w{10 + key}"},
                {"role": "assistant", "content": f"w{50 + key}"},
            ]
        },
    }[kind]


def write_task(folder, kind="classification", training=48, scored=13):
    folder.mkdir(parents=True, exist_ok=True)
    chooser = random.Random(0)
    for split, count in (("train", training), ("dev", scored)):
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(record(kind, chooser)) + "\n" for _ in range(count)))
    return folder


class Bench:
    """A task that has been tokenised for a model."""

    def __init__(self, task, model, folder, dtype="float32", stated=None, template=WORD_TEMPLATE, **limits):
        self.model, tokenizer = resolve_model(str(model), dtype, encoders=True)
        self.vocabulary = Vocabulary.of(self.model)
        self.store = UnitStore(Location.parse(folder))
        limits = replace(Limits(1024, None, 6, None, None), **limits)
        attempt = self.store.attempt("data")
        arguments = find_splits(str(task), None), stated or Stated(), limits, self.vocabulary
        is_chat = preview_task(*arguments[:2]).kind == "chat"
        template = resolve_template(self.model, template) if is_chat else None
        self.data = attempt.commit(prepare(*arguments, tokenizer.save(self.store.root), attempt, template))

    def begin(self, variant="large", **changes):
        from spanwise.tasks.twikers.finetune.training import Trial

        recipe = Recipe(self.model, design_for(self.model.config(), variant), 10, ("all",), 8, False, 4, 1e-2, 0.1, 0)
        return Trial(replace(recipe, **changes), self.data, self.vocabulary)

    def finish(self, trial):
        while trial.done < trial.steps:
            trial.step()
        attempt = self.store.attempt("trial")
        return attempt.commit(trial.finish(attempt))
