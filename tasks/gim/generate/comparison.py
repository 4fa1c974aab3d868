"""One prompt, continued with each kind of draft in turn by the same worker, so that their times compare."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from spanwise.storage.keys import Algorithm, content_key, keyed
from spanwise.storage.readers.prompts import Prompt
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.ngram.index import Index, PinnedIndex
from spanwise.tasks.models.causal import Model, load_model
from spanwise.tasks.models.pretrained import quiet
from spanwise.tasks.rows import Row, rows_table

if TYPE_CHECKING:
    from spanwise.tasks.gim.generate.generation import Generation
    from spanwise.tasks.gim.generate.memory import Memory

GENERATION = Algorithm("comparing drafts", 1)
TEXTS = "generations.parquet"
SPANS = "spans.parquet"

_MEASURES = ("draft", "lookup_tokens", "tokens", "forward_passes", "seconds", "repeated_share", "same_as_none")


@keyed("name lookup_tokens")
@dataclass(frozen=True)
class Draft:
    name: str
    lookup_tokens: int | None = None


TREE = Draft("gim-tree")


class Adapted(Protocol):
    """A model with an adapter. It has a `key`, and equal ones load the same weights."""

    def __hash__(self) -> int: ...

    def load(self) -> Any:
        """Return the model, ready to generate."""

    def load_tokenizer(self) -> Any:
        """Return its transformers tokenizer."""


@dataclass(frozen=True)
class Setup:
    """All that decides a continuation but its prompt."""

    model: Model
    drafts: tuple[Draft, ...]
    options: dict[str, Any]  # Of transformers' `generate`.
    seed: int
    index: PinnedIndex | None
    matcher: Matcher | None
    assistant: Model | None
    adapted: Adapted | None = None  # It writes in place of `model`, which is its base.

    @property
    def key(self) -> object:
        """Identifies the models, the drafts and the decoding."""
        models = self.adapted or self.model, self.matcher, self.assistant
        return GENERATION, models, self.drafts, self.options, self.seed, self.index and self.index.reference

    def room(self, prompt: Sequence[int]) -> int:
        """Return how many tokens the models can add to a prompt."""
        return min(model.max_positions for model in (self.model, self.assistant) if model) - len(prompt)


@dataclass(frozen=True)
class DraftMeasures:
    rows: list[Row]  # One for each draft.


def compare_drafts(setup: Setup, run_id: str, prompt: Prompt, ids: Sequence[int], attempt: Attempt) -> DraftMeasures:
    """Write a prompt's continuation under each draft, and return their measures.

    `gim-tree` draws on the prompts that this worker has finished in the same run. Those decide its speed, not its text.
    """
    seed = int(content_key(setup.seed, prompt.id, ids)[:15], 16)
    earlier = {TREE: _memory(setup.adapted or setup.model, run_id).texts} if TREE in setup.drafts else {}
    generations = {
        draft: _generate(setup, draft, ids, seed, run_id, f"{prompt.dataset}/{prompt.id}") for draft in setup.drafts
    }
    plain = generations.get(Draft("none"))
    about = {"dataset": prompt.dataset, "prompt_id": prompt.id}
    shown = prompt.content if isinstance(prompt.content, str) else json.dumps(prompt.content, ensure_ascii=False)
    rows = [
        about
        | {"draft": draft.name, "lookup_tokens": draft.lookup_tokens, "prompt": shown, "prompt_tokens": len(ids)}
        | {
            name: getattr(generation, name)
            for name in ("text", "token_ids", "forward_passes", "seconds", "repeated_share")
        }
        | {"tokens": len(generation.token_ids), "same_as_none": plain and generation.token_ids == plain.token_ids}
        | {"earlier_prompts": earlier.get(draft)}
        for draft, generation in generations.items()
    ]
    attempt.write_table(TEXTS, rows_table(rows))
    spans = [about | asdict(span) | {"draft": draft.name} for draft, made in generations.items() for span in made.spans]
    attempt.write_table(SPANS, rows_table(spans))
    return DraftMeasures([{name: row[name] for name in _MEASURES} for row in rows])


def _generate(setup: Setup, draft: Draft, ids: Sequence[int], seed: int, run_id: str, name: str) -> Generation:
    import torch

    from spanwise.tasks.gim.generate.generation import continue_prompt, drafter_for
    from spanwise.tasks.gim.generate.tree_drafter import TreeDrafter

    writer = setup.adapted or setup.model
    model, tokenizer = _warmed(writer)
    drafter = None
    options = setup.options | {"max_new_tokens": min(setup.options["max_new_tokens"], setup.room(ids))}
    index = _open_index(setup.index) if setup.index else None
    if setup.matcher:
        setup.matcher.embed(np.array(ids[:1]))  # Loads it.
    if draft.name == "gim":
        drafter = drafter_for(model, index, setup.matcher)
    elif draft == TREE:
        drafter = TreeDrafter(_memory(writer, run_id), index, setup.matcher, name)
    elif draft.name == "assistant" and setup.assistant:
        options["assistant_model"] = _warmed(setup.assistant)[0]
    elif draft.lookup_tokens:
        options["prompt_lookup_num_tokens"] = draft.lookup_tokens
    torch.manual_seed(seed)
    with quiet():
        return continue_prompt(model, tokenizer, ids, options, drafter, index)


@lru_cache(maxsize=2)
def _warmed(model: Model | Adapted) -> tuple[Any, Any]:
    """A model's first passes page its weights in, which no draft should be charged with."""
    from transformers import AutoTokenizer

    from spanwise.tasks.gim.generate.generation import continue_prompt

    if isinstance(model, Model):
        loaded = load_model(model), model.pretrained(AutoTokenizer)
    else:
        loaded = model.load(), model.load_tokenizer()
    with quiet():
        continue_prompt(*loaded, [0, 0], {"max_new_tokens": 2})
    return loaded


@lru_cache(maxsize=1)
def _memory(model: Model | Adapted, _run_id: str) -> Memory:
    """Return a run's own memory, empty at first. A text that it does not learn from loads the compiled loops."""
    from spanwise.tasks.gim.generate.generation import continue_prompt
    from spanwise.tasks.gim.generate.memory import Memory
    from spanwise.tasks.gim.generate.tree_drafter import TreeDrafter

    with quiet():
        continue_prompt(*_warmed(model), [0, 0], {"max_new_tokens": 2}, TreeDrafter(Memory()))
    return Memory()


@lru_cache(maxsize=1)
def _open_index(pinned: PinnedIndex) -> Index:
    """Likewise for mapping an index, and for loading its compiled searches."""
    from spanwise.tasks.gim.generate.proposals import CorpusSource

    index = pinned.open()
    source = CorpusSource(index)
    source.extend([*index.following(0, 1) * 2, index.end_of_text, *index.following(0, 1)])
    source.propose(2)
    return index
