"""Slow drifts: the regressors that take them out, and how much of some responses they are."""

import numpy as np

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.arrays import Floats, Vectors

# SPM's and fMRIPrep's cut-off.
USUAL_HIGH_PASS = 1 / 128


def drift_regressors(rows: int, tr: float | None, detrend: bool, high_pass: float | None) -> Floats:
    """Return (rows, regressors): a line if `detrend`, and nilearn's cosines up to `high_pass` hertz."""
    line = np.linspace(-1, 1, rows)[:, None][:, :detrend]
    if not high_pass:
        return line
    if not tr:
        raise InputError("--high-pass needs the TR, which the files do not give.\nPass --tr.")
    if high_pass * tr > 0.25:
        raise InputError(
            f"--high-pass {high_pass:g} would remove over half of all frequencies, at a TR of {tr:g} s.\n"
            "Pass it in hertz: 0.008 removes periods above 125 s."
        )
    from nilearn.signal import create_cosine_drift

    return np.hstack([line, create_cosine_drift(high_pass, np.arange(rows) * tr)[:, :-1]])


def slow_share(values: Vectors, tr: float) -> tuple[float, float]:
    """Return the median column's share of variance below `USUAL_HIGH_PASS`, and the share that white noise has.

    values: (rows, columns), of which none is constant.
    """
    from scipy.fft import dct

    power = dct(values, axis=0, norm="ortho")[1:] ** 2
    slow = min(len(power), max(1, int(2 * len(values) * tr * USUAL_HIGH_PASS)))
    return float(np.median(power[:slow].sum(axis=0) / power.sum(axis=0))), slow / len(power)
