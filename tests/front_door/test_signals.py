import subprocess
import sys

from tests.support.processes import environment

# Held back and let go together, the two arrive as they can at a study's step: from the terminal, and from its parent.
TWO_AT_ONCE = """
import signal
from spanwise import cli

def work(**_):
    both = signal.SIGINT, signal.SIGTERM
    signal.pthread_sigmask(signal.SIG_BLOCK, both)
    for each in both:
        signal.raise_signal(each)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, both)

signal.signal(signal.SIGINT, signal.default_int_handler)
cli._run = work
cli.main()
"""


def test_two_signals_at_once_are_one_interrupt():
    ended = subprocess.run(
        [sys.executable, "-c", TWO_AT_ONCE, "runs"], env=environment(), capture_output=True, text=True
    )
    assert ended.returncode == 1
    assert ended.stderr.strip() == "error: interrupted. Run the same command again to go on from here."
