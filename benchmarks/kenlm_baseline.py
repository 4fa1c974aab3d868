"""KenLM's 5-gram, with modified Kneser-Ney smoothing, on an index's own tokens.

It needs the Python package `kenlm`, and `lmplz` on the path, which the same sources build.
"""

import math
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import kenlm

from spanwise.tasks.gim.ngram.index import Index

ORDER = 5


def estimate(index: Index, folder: Path) -> Path:
    """Return the ARPA file of the model of an index's documents, each a line of token ids. It is made once."""
    model = folder / f"{index.reference}.arpa"
    if not model.exists():
        documents = (
            shard.document_tokens(number) for shard in index.shards for number in range(shard.output.summary.documents)
        )
        lines = "".join(f"{' '.join(map(str, tokens.tolist()))} {index.end_of_text}\n" for tokens in documents)
        unfinished = model.with_suffix(".part")
        # With the vocabulary padded, each token that the corpus lacks gets the probability of <unk>.
        options = {
            "order": ORDER,
            "vocab_pad": index.vocabulary,
            "memory": "2G",
            "temp_prefix": folder,
            "arpa": unfinished,
        }
        command = ["lmplz", *(f"--{name}={value}" for name, value in options.items())]
        subprocess.run(command, input=lines, text=True, check=True)
        unfinished.rename(model)
    return model


class Baseline:
    def __init__(self, index: Index, model: Path) -> None:
        self._index = index
        self._model = kenlm.Model(str(model))
        self._scratch = kenlm.State()
        self.likeliest = cache(self._likeliest)

    def predict(self, tokens: Sequence[int], position: int) -> tuple[int, float]:
        """Return the likeliest token at a position of a document, and the probability of the one that is there."""
        context = tuple(tokens[max(0, position - ORDER + 1) : position])
        return self.likeliest(context), math.pow(10, self._score(self._state(context), tokens[position]))

    def _likeliest(self, context: tuple[int, ...]) -> int:
        """Backing off keeps the order of the tokens that never follow a context, so one of those is enough to try."""
        following = self._index.next_tokens(context)
        candidates = following.tokens.tolist() if following.match_length == len(context) else []
        candidates += [self.likeliest(context[1:])] if context else []
        state = self._state(context)
        return int(max(sorted(candidates), key=lambda token: self._score(state, token)))

    def _state(self, context: tuple[int, ...]) -> kenlm.State:
        state = kenlm.State()
        self._model.NullContextWrite(state)
        for token in context:
            after = kenlm.State()
            self._model.BaseScore(state, str(token), after)
            state = after
        return state

    def _score(self, state: kenlm.State, token: int) -> float:
        return float(self._model.BaseScore(state, str(token), self._scratch))
