"""What the manual tells its reader to type."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def commands():
    lines = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("spanwise ")]
    return [shlex.split(line, comments=True)[1:] for line in lines]
