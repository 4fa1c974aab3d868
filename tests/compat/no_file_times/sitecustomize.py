"""Hide the times of the stored inputs from every Python process that has this folder on its path.

Keys hash a file's change time, which no archive can restore.
"""

import os
from pathlib import Path

_stat = Path.stat


def _without_times(path, **options):
    status = _stat(path, **options)
    if not str(path).startswith("/proc/self/cwd/inputs/"):
        return status
    return os.stat_result(status, {"st_mtime_ns": 0, "st_ctime_ns": 0})


Path.stat = _without_times
