"""Texts as a model's tokens, in windows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.keys import keyed
from spanwise.storage.readers.concepts.sample import Sample
from spanwise.tasks.concepts.encoders.encoder import Encoder, Tokenised, Window
from spanwise.tasks.models.causal import is_encoder, tokenizer_of
from spanwise.tasks.models.pretrained import Pretrained, text_positions
from spanwise.tasks.models.tokenizer import Encoding

_SENTENCE_END = re.compile(r"""(?:[.!?]["')\]\u201d]*\s|[\n\u3002])\s*\Z""")


@keyed("depth width has_cls before after filler window", ignored="model")
@dataclass(frozen=True)
class TextEncoder(Encoder):
    before: tuple[int, ...]  # The special tokens around every window.
    after: tuple[int, ...]
    filler: int  # The token that pads, and that stands for a removed one.
    window: int  # The most of a sample's own tokens in a window.

    @classmethod
    def of(cls, model: Pretrained, config: Any, window: int) -> Self:
        """Return the encoder of a model, with windows of at most `window` tokens."""
        from transformers import AutoTokenizer

        text = config.get_text_config()
        if not getattr(text, "vocab_size", None):
            raise InputError(f"{model.name!r} does not read text.\nPass a language model, such as BERT or GPT-2.")
        end = tokenizer_of(model).identity.end_of_text
        loaded = model.pretrained(AutoTokenizer)
        probe = loaded("a", return_special_tokens_mask=True)
        ordinary = np.flatnonzero(np.logical_not(probe["special_tokens_mask"]))
        before = probe["input_ids"][: ordinary[0]]
        after = probe["input_ids"][ordinary[-1] + 1 :]
        fillers = [loaded.mask_token_id, loaded.pad_token_id, loaded.unk_token_id, end, 0]
        filler, start = (
            next(token for token in tokens if token is not None and token < text.vocab_size)
            for tokens in (fillers, [loaded.bos_token_id, end, 0])
        )
        has_cls = is_encoder(config) and bool(before)
        if not (is_encoder(config) or getattr(config, "is_encoder_decoder", False)):
            before = before or [start]  # A decoder's first state is outsized, whatever the token.
        depth = text.num_hidden_layers - len(getattr(text, "cross_attention_layers", None) or ())
        window = min(window, text_positions(config) - len(before) - len(after))
        return cls(model, depth, text.hidden_size, has_cls, tuple(before), tuple(after), filler, window)

    def behind(self, preamble: str) -> Self:
        """Return an encoder that reads `preamble` before each window, and gives states for the same tokens."""
        ids = self.encode(preamble).ids[: self.window // 2].tolist()
        return replace(self, before=(*self.before, *ids), window=self.window - len(ids))

    def encode(self, text: str) -> Encoding:
        """Return at least one token. Each one's characters leave out the space that a tokenizer puts first."""
        tokens = tokenizer_of(self.model).encode(text)
        if not len(tokens.ids):
            return Encoding(np.array([self.filler]), np.array([0]), np.array([len(text)]))
        spaced = [end - start > 1 and text[start] == " " for start, end in zip(tokens.starts, tokens.ends, strict=True)]
        return Encoding(tokens.ids, tokens.starts + spaced, tokens.ends)

    def tokenise(self, sample: Sample) -> Tokenised:
        """Return a text's windows, and the characters of each token."""
        return self.in_windows(sample.text, self.encode(sample.text))

    def in_windows(self, text: str, tokens: Encoding) -> Tokenised:
        """Return the windows that hold `tokens`, each between the model's special tokens."""
        windows = []
        for start, stop in cut(text, tokens, self.window, self.window):
            ids = np.array([*self.before, *tokens.ids[start:stop], *self.after], np.int64)
            windows.append(Window({"input_ids": ids}, len(self.before) + np.arange(stop - start), len(ids)))
        return Tokenised(windows, np.column_stack([tokens.starts, tokens.ends]))

    def token_labels(self, sample: Sample, places: Ints, concept: str) -> np.ndarray:
        """Return whether each token overlaps one of the sample's spans of `concept`."""
        inside = np.zeros(len(places), bool)
        for span in (span for span in sample.spans if span.concept == concept):
            inside |= (places[:, 0] < span.end) & (places[:, 1] > span.start)
        return inside

    def blank(self, window: Window) -> Window:
        """Return the window with the filler in place of each of the sample's tokens."""
        ids = window.inputs["input_ids"].copy()
        ids[window.rows] = self.filler
        return replace(window, inputs={"input_ids": ids})

    def collate(self, windows: Sequence[Window]) -> dict[str, np.ndarray]:
        """Return `input_ids` and `attention_mask`, padded to the longest window."""
        lengths = np.array([window.length for window in windows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self.filler)
        ids[mask] = np.concatenate([window.inputs["input_ids"] for window in windows])
        return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}

    def load_network(self) -> Any:
        """Return the model's encoder, or its text tower."""
        from transformers import AutoModel

        config = self.model.config()
        config.get_text_config().use_cache = False
        return self.model.load(AutoModel, config, _text_tower)


def _text_tower(network: Any) -> Any:
    if getattr(network.config, "is_encoder_decoder", False):
        return network.get_encoder()
    return getattr(network, "language_model", None) or getattr(network, "text_model", network)


def cut(text: str, tokens: Encoding, size: int, longest: int) -> list[tuple[int, int]]:
    """Cover the tokens with runs of about `size`, and at most `longest`. Up to `longest` tokens stay one run.

    A run ends with a sentence if one ends within 40% of `size`, and otherwise with a word.
    """

    def rank(at: int) -> tuple[bool, bool, bool, int]:
        start = int(tokens.starts[at])
        earlier = int(tokens.ends[at - 1])
        sentence = bool(_SENTENCE_END.search(text[max(0, start - 8) : start]))
        return sentence, start > earlier, start >= earlier, -abs(at - aim)

    bounds = [0]
    count = len(tokens.ids)
    while count - bounds[-1] > (longest if len(bounds) == 1 else min(longest, 1.4 * size)):
        left = count - bounds[-1]
        aim = bounds[-1] + min(size, -(-left // 2))  # The last two share what is left.
        reach = int(0.4 * (aim - bounds[-1]))
        bounds.append(max(range(aim - reach, min(aim + reach, bounds[-1] + longest, count - 1) + 1), key=rank))
    return list(pairwise([*bounds, count]))
