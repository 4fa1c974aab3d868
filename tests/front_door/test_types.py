"""What an editor and mypy see of the Python functions."""

import subprocess
import sys

import pytest

from tests.support.manual import ROOT

PROGRAM = """
from pathlib import Path
import spanwise

reveal_type(spanwise.index(Path("a"), "b", name="books", shard_tokens="10M"))
reveal_type(spanwise.count("books", " the").count)
reveal_type(spanwise.open_index("books").count(" the"))
spanwise.index("a", name="books", shard_token=5)
spanwise.evaluate("a", methods=["gim", "best"])
spanwise.trace("a")
reveal_type(spanwise.trace("a", index="books", dry_run=True))
"""


@pytest.mark.slow
def test_mypy_knows_each_functions_arguments_and_result(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "program.py"], cwd=ROOT, capture_output=True, text=True
    )
    lines = [
        line for line in done.stdout.splitlines() if "program.py:" in line and ("error" in line or "Revealed" in line)
    ]
    messages = [line.partition("program.py:")[2] for line in lines]
    expected = [
        '5: note: Revealed type is "spanwise.workflows.engine.result.Run"',
        '6: note: Revealed type is "int"',
        '7: note: Revealed type is "int"',
        '8: error: Unexpected keyword argument "shard_token" for overloaded function "index"; did you mean',
        '8: error: No overload variant of "index"',
        "9: error: List item 1 has incompatible type",
        '10: error: No overload variant of "trace"',
        '11: note: Revealed type is "spanwise.workflows.engine.dry_run.Plan"',
    ]
    assert [message[: len(start)] for message, start in zip(messages, expected, strict=True)] == expected
