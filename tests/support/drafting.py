"""Plain decoding, and drafters whose drafts do not follow the clock."""

import numpy as np
import torch

from spanwise.tasks.gim.generate.drafter import Drafter
from spanwise.tasks.gim.generate.memory import Memory
from spanwise.tasks.gim.generate.policy import WIDTHS, Costs
from spanwise.tasks.gim.generate.tree import Tree
from spanwise.tasks.gim.generate.tree_drafter import TreeDrafter
from tests.support.additions import VOCABULARY

PROMPT = [4, 5, 6, 7, 8, 4, 5, 6, 7, 9, 4, 5]


def plain(model, prompt=PROMPT, **options):
    ids = torch.tensor([prompt], device=model.device)
    return model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)[0, len(prompt) :].tolist()


class Scripted(Drafter):
    """Drafts a known output, spoiled now and then and behind wrong branches, so that passes end at every point."""

    def __init__(self, text, seed):
        super().__init__(Costs(), None, None)
        self.text = text
        self.random = np.random.default_rng(seed)

    def begin(self, prompt, sampling):
        self.length = len(prompt)

    def draft(self, limit, can_branch):
        tokens = []
        parents = []
        row = 0
        for right in [*self.text[self.length :], 3, 3, 3][: self.random.integers(7)]:
            if can_branch and self.random.random() < 0.4:
                tokens.append((right + 2) % VOCABULARY)
                parents.append(row)
            tokens.append(right if self.random.random() > 0.2 else (right + 1) % VOCABULARY)
            parents.append(row)
            row = len(tokens)
        return Tree(tokens[:limit], parents[:limit])

    def verified(self, logits, rows, tokens):
        self.length += len(tokens)


class Fixed(Costs):
    """A pass costs 1, and each drafted token `price` more, however fast the machine."""

    def __init__(self, price=0.0):
        super().__init__()
        self.price = price

    def is_timed(self, width):
        return True

    def estimates(self):
        return [1 + self.price * (width - 1) for width in WIDTHS]


def tree_drafter(price=0.01):
    return TreeDrafter(Memory(Fixed(price)))
