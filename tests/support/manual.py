"""What the manual tells its reader to type."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def commands(pages=PAGES):
    lines = [line for block in blocks("sh", pages) for line in block.splitlines() if line.startswith("spanwise ")]
    return [shlex.split(line, comments=True)[1:] for line in lines]


def queries():
    """Those of results, whether in a block of their own or in a command."""
    typed = [words[1] for words in commands() if words[0] == "sql" and "--index" not in words]
    return [query for query in [*blocks("sql"), *typed] if "duckdb_columns" not in query]
