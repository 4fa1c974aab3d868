"""When each volume was taken, measured against the audio, and so which volumes each word falls in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from spanwise.storage.errors import InputError
from spanwise.storage.keys import keyed
from spanwise.storage.readers.fmri.words import Words

_LOBES = 3
# An event that lasts is summed from this many instants in each volume.
_INSTANTS = 8
# A header's TR above this is in milliseconds, whatever unit it names.
_LONGEST_TR = 50
# Words by volume need no TR, except to turn the slack into volumes.
_USUAL_TR = 2


@keyed("tr audio_onset volumes trim", added="start_time detrend high_pass")
@dataclass(frozen=True)
class Timing:
    """The audio starts `audio_onset` seconds after the file's first volume does. `trim` volumes go from each end.

    start_time: how many seconds after its start a volume was sampled. Default: half a TR.
    detrend, high_pass: the drifts to take out of the features, as they are taken out of the responses.
    """

    tr: float | None
    audio_onset: float
    volumes: int
    trim: tuple[int, int] = (0, 0)
    start_time: float | None = None
    detrend: bool = False
    high_pass: float | None = None

    @property
    def rows(self) -> int:
        """The number of volumes that are kept."""
        return self.volumes - sum(self.trim)

    def positions(self, words: Words) -> np.ndarray:
        """Return where each word lies among the kept rows: row r runs from r to r + 1."""
        if words.rows is not None:
            return np.asarray(np.array(words.rows, float) + (0.5 - self.trim[0]))
        tr = self.tr or math.nan
        early = 0 if self.start_time is None else tr / 2 - self.start_time  # A row's middle is when it was sampled.
        return np.asarray((np.array(words.seconds) + self.audio_onset + early) / tr - self.trim[0])

    def resampler(self, words: Words) -> csr_array:
        """Return (rows, words): a Lanczos window around each word's midpoint, or a 1 where only its volume is known.

        An event that lasts has the window all along it, and so is about 1 in each row that it covers.
        """
        at = self.positions(words)
        if words.durations is None:
            return self._windows(at, 0 if words.rows is not None else _LOBES)
        lengths = np.array(words.durations) / (self.tr or math.nan)
        counts = np.ceil(lengths * _INSTANTS).clip(1).astype(int)
        event = np.repeat(np.arange(len(at)), counts)
        offsets = np.concatenate([(np.arange(count) + 0.5) / count - 0.5 for count in counts])
        shares = (lengths.clip(1) / counts).astype(np.float32)[event]
        instants = csr_array((shares, (np.arange(len(event)), event)))
        return self._windows(at[event] + offsets * lengths[event], _LOBES) @ instants

    def passages(self, words: Words) -> list[str]:
        """Return the words of each row."""
        by_row: list[list[str]] = [[] for _ in range(self.rows)]
        for row, word in zip(np.floor(self.positions(words)).astype(int).tolist(), words.texts, strict=True):
            if 0 <= row < self.rows:
                by_row[row].append(word)
        return [" ".join(of_row) for of_row in by_row]

    def check(self, words: Words, scan: str, slack: float) -> None:
        """Refuse words that end more than `slack` seconds from where the scan does, or start so long before it."""
        if words.rows is not None:
            first_row = min(words.rows)
            last_row = words.last_row or 0
            spare = slack / (self.tr or _USUAL_TR)
            if first_row < -spare or not self.volumes - 1 - spare <= last_row < self.volumes:
                raise InputError(
                    f"{words.place} lists the rows {first_row} to {last_row}, but {scan} has {self.volumes} volumes.\n"
                    "Check that they belong together, and that rows count from 0. --slack allows a longer silence."
                )
            return
        if not (words.seconds and self.tr):
            raise InputError(f"{scan} does not give its TR.\nPass --tr and --audio-onset, or a --preset.")
        halves = np.array(words.durations or 0) / 2
        first = (words.seconds - halves).min() + self.audio_onset
        last = (words.seconds + halves).max() + self.audio_onset
        length = self.volumes * self.tr
        if first < -slack or abs(last - length) > slack:
            remedy = "Check that they belong together, and --tr and --audio-onset. --slack allows a wider gap."
            if 0.1 < words.seconds[-1] / 1000 / length < 10:
                remedy = "Its times look like milliseconds: pass --milliseconds."
            raise InputError(
                f"the words of {words.place} run from {first:,.1f} s to {last:,.1f} s of the scan, but {scan} lasts "
                f"{length:,.1f} s ({self.volumes} volumes of {self.tr:g} s).\n{remedy}"
            )

    def _windows(self, at: np.ndarray, reach: int) -> csr_array:
        rows = np.floor(at).astype(int)[:, None] + np.arange(-reach, reach + 1)
        x = rows + 0.5 - at[:, None]
        word, near = np.nonzero((np.abs(x) < _LOBES) & (rows >= 0) & (rows < self.rows))
        weights = (np.sinc(x) * np.sinc(x / _LOBES))[word, near].astype(np.float32)
        return csr_array((weights, (rows[word, near], word)), (self.rows, len(at)))


def agreed_tr(sources: Mapping[str, float | None]) -> float | None:
    """Return the TR that all of `sources` give, each under its name. None is no statement."""
    given = {name: tr / 1000 if tr > _LONGEST_TR else tr for name, tr in sources.items() if tr is not None}
    if not given:
        return None
    low = min(given, key=given.__getitem__)
    high = max(given, key=given.__getitem__)
    if not given[low] > 0 or given[high] > 1.001 * given[low]:
        listed = ", but ".join(f"{name} gives {given[name]:g} s" for name in dict.fromkeys((low, high)))
        raise InputError(f"the TR is not known: {listed}.\nState it with --tr.")
    return round(given[low], 6)
