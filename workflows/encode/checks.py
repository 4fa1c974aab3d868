"""What to tell a user about their responses, before anything is fitted to them."""

from collections.abc import Mapping
from statistics import median

import numpy as np

from spanwise.tasks.fmri.drift import USUAL_HIGH_PASS, slow_share
from spanwise.tasks.fmri.responses import VALID, Responses, read_voxels
from spanwise.workflows.engine.job import Job

# Above white noise's share, slow drifts are about 0.04 of LeBel's detrended runs, and 0.14 of Haxby's raw ones.
_DRIFTING = 0.1
# Drift is judged from a sample: of a subject's stories, and in each a few stretches of voxels.
_STORIES = 6
_STRETCHES = 8
_VOXELS = 16


def is_usable(job: Job, subject: str, stories: Mapping[str, Responses]) -> bool:
    """Return whether some voxel varies in all of a subject's stories, and warn if none does."""
    valid = {name: story.read_array(VALID) for name, story in stories.items()}
    if np.all(list(valid.values()), axis=0).any():
        return True
    dead = next((name for name in valid if not valid[name].any()), "some story")
    where = f" in {dead}" * (len(stories) > 1)
    job.warn(f"{subject} is left out: every voxel is NaN or constant{where}.")
    return False


def warn_of_drift(job: Job, subjects: Mapping[str, tuple[Mapping[str, Responses], float | None]]) -> None:
    """Warn if much of the responses is slow drift. subjects: each one's stories and TR."""
    drifting = {}
    for subject, (stories, tr) in subjects.items():
        sampled = list(stories.values())[:: -(-len(stories) // _STORIES)]
        shares = [slow_share(_sample(story), tr) for story in sampled] if tr else []
        if shares and median(share - chance for share, chance in shares) > _DRIFTING:
            drifting[subject] = median(share for share, _ in shares)
    if drifting:
        who = next(iter(drifting)) if len(drifting) == 1 else f"{len(drifting)} of {len(subjects)} subjects"
        job.warn(
            f"the responses of {who} drift: {median(drifting.values()):.0%} of a typical voxel's variance is "
            f"slower than {1 / USUAL_HIGH_PASS:.0f} s. Pass --detrend --high-pass 0.008, unless the task is that slow."
        )


def _sample(story: Responses) -> np.ndarray:
    """Return (rows, some voxels that vary)."""
    valid = np.flatnonzero(story.read_array(VALID))
    starts = valid[:: max(_VOXELS, len(valid) // _STRETCHES)].tolist()
    values = np.hstack([read_voxels(story, range(at, min(at + _VOXELS, story.summary.voxels))) for at in starts])
    return values[:, values.any(axis=0)]
