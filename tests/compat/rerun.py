"""Run `program.py` with each algorithm at its released version, so that a correction does not hide a changed key."""

import json
import sys
from pathlib import Path

import program

from spanwise.storage import keys

RELEASED = json.loads(Path(__file__).with_name("algorithms.json").read_text())


class Released(keys.Algorithm):
    def __init__(self, name, version):
        super().__init__(name, RELEASED.get(name, version))


if __name__ == "__main__":
    keys.Algorithm = Released
    program.main(sys.argv[1:])
