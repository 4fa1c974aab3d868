"""How well each source has predicted the text so far, which lets the gate adapt to a text and to a matcher."""

import numpy as np

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.tasks.gim.predict.continuations import Continuations

HISTORY = 128
MEASURES = 4

# A short record counts as if it had this many more positions, with nothing right.
_PRIOR_POSITIONS = 4


def log_share(shares: Floats) -> Floats:
    """Return a logarithm of probabilities that is 0 for 0, and about 1.7 for 1."""
    return np.log1p(1000 * shares) / 4


class TrackRecord:
    """One source's last `HISTORY` positions in one window."""

    def __init__(self) -> None:
        self._seen = np.zeros((HISTORY, 5))

    def advance(self, continuations: Continuations, targets: Ints) -> Floats:
        """Take in the next positions, and return (positions, MEASURES), each from the targets before it alone.

        The measures are the log share that the source gave to the last token, the mean of that where it found
        anything, its accuracy there, and the present match's strength in standard deviations from its mean.
        """
        found = continuations.distinct > 0
        strength = continuations.strength.astype(float)
        new = [found, log_share(continuations.share(targets)), continuations.top() == targets, strength, strength**2]
        seen = np.concatenate([self._seen, np.column_stack(new) * found[:, None]])
        self._seen = seen[-HISTORY:]
        before = np.cumsum(seen, axis=0) - seen
        count, shares, hits, strengths, squares = (before[HISTORY:] - before[:-HISTORY]).T
        mean = strengths / np.maximum(count, 1)
        deviation = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
        unusual = np.clip((strength - mean) / (deviation + 1e-3), -4, 4) * count / (count + _PRIOR_POSITIONS)
        count = count + _PRIOR_POSITIONS
        return np.column_stack([seen[HISTORY - 1 : -1, 1], shares / count, 2 * hits / count, unusual / 2])
