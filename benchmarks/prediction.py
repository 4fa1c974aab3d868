"""The prediction study, stage by stage. Finished work is reused, so any stage can be run again.

    python -m benchmarks.prediction CORPUS WORKSPACE [STAGE...]

CORPUS holds `reference/`, `eval-books/` and `wikitext-2-raw/`, and `translations/` lies beside it. The essays are those
of Debian's package `anarchism`. The stages up to `validate` see no test text. The stage `kenlm` needs what
`kenlm_baseline.py` names.
"""

import argparse
import json
import logging
import os
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import spanwise
from benchmarks.splits import POSITIONS, Splits, prepare
from spanwise.storage.readers.formats.files import find_files
from spanwise.tasks.gim.predict import gate as gates
from spanwise.tasks.stats.intervals import ratio_intervals
from spanwise.workflows.engine.job import Job
from spanwise.workflows.evaluate.config import EvaluateConfig
from spanwise.workflows.evaluate.gates import collect_statistics, fit_gate
from spanwise.workflows.settings import GPT2 as TEACHER
from spanwise.workflows.sources import resolve_sources

MATCHER = "novels"
FEWER = 8191  # Positions, for the side experiments that need vectors of their own.
FEWEST = 4095
SHORT = {"tokens": 24_000, "epochs": 12}
BLOCK = 512
ESSAYS = Path("/usr/share/doc/anarchism/markdown")


def matchers(splits: Splits) -> None:
    """The default matcher; and, with less text, one for each loss and one distilled on code."""
    spanwise.distill(splits.training, name=MATCHER)
    for loss in ("embedding", "pairwise"):
        spanwise.distill(splits.training, name=f"short-{loss}", loss=loss, **SHORT)
    spanwise.distill(splits.training_code, name="short-code", **SHORT)


def losses(splits: Splits) -> None:
    for loss in ("embedding", "pairwise"):
        for temperature in (0.06, 0.1):
            settings = {"matcher": f"short-{loss}", "temperature": temperature, "methods": "fuzzy", "max_tokens": FEWER}
            show(f"{loss} loss, temperature {temperature}", splits.validation, **settings)


def tune(splits: Splits) -> None:
    here = {"index": fitting_index(splits), "matcher": MATCHER, "methods": "gim,fuzzy"}
    for temperature in (0.04, 0.06, 0.1):
        show(f"temperature {temperature}", splits.validation, **here, temperature=temperature, threshold="3,4,5,6,9")


def gate(splits: Splits) -> None:
    """Fit the default gate from random weights, in the situations that it must serve, and write it into the package."""
    books = fitting_index(splits)
    tenth, hundredth = (build([splits.smaller[name]], name, fuzzy=False) for name in ("tenth", "hundredth"))
    novels, wikitext, code, _ = splits.fitting
    other_code = [file for file in splits.training_code[::4] if file not in splits.fitting_code]
    situations = [
        {"index": books, "fit_tokens": POSITIONS},
        {"index": books, "matcher": None},
        {"index": books, "matcher": TEACHER, "texts": [novels, wikitext, code], "fit_tokens": FEWEST},
        {"index": books, "matcher": None, "context_length": [24], "fit_tokens": 1024},
        {"index": tenth, "temperature": 0.08, "context_length": [4096]},
        {"index": hundredth, "temperature": 0.02, "context_length": [192]},
        {"index": build(other_code, "code", fuzzy=False), "texts": [wikitext, code]},
        # Here the index holds the very text, as it does when a user quotes the corpus.
        {
            "index": build([novels], "quoted", fuzzy=False),
            "texts": [novels],
            "context_length": [64],
            "fit_tokens": 1024,
        },
    ]
    usual = {"texts": splits.fitting, "matcher": MATCHER, "fit_tokens": FEWER}
    configs = [EvaluateConfig.parse(usual | situation) for situation in situations]

    def fit(job: Job, _: EvaluateConfig) -> None:
        job.start("default")
        statistics = []
        for config in configs:
            statistics += collect_statistics(
                job, config, find_files(config.texts), resolve_sources(job.workspace, config)
            )
        fitted = gates.Gate.stored(fit_gate(job, "default", statistics, None, seed=0))
        Path(gates.__file__).with_name(f"default_{gates.FILE}").write_bytes(fitted.data)

    Job("gate", configs[0]).run(fit)


def validate(splits: Splits) -> None:
    here = {"index": fitting_index(splits), "matcher": MATCHER, "max_tokens": FEWER}
    against_classic(splits.validation + splits.validation_prose, **here, ablate=True)


def headline(splits: Splits) -> None:
    against_classic(splits.test, index=fitting_index(splits), matcher=MATCHER)


def prose(splits: Splits) -> None:
    """What a matcher adds on further kinds of prose."""
    here = {"index": fitting_index(splits), "methods": "infinigram,gim,mixture", "max_tokens": FEWER}
    without = show("no matcher", splits.test_prose, "perplexity", **here)
    matched = show("the student", splits.test_prose, "perplexity", **here, matcher=MATCHER)
    show_gains("with a matcher less without", splits.test_prose, matched, without)


def whole(splits: Splits) -> None:
    """The headline with all of the reference and a default fuzzy index, on more kinds of prose, with ablations."""
    here = {"index": build(splits.reference, "whole"), "matcher": MATCHER}
    against_classic(splits.test + splits.test_prose, **here, ablate=True)


def exact_only(splits: Splits) -> None:
    against_classic(splits.test + splits.test_prose, index=build(splits.reference, "plain", fuzzy=False))


def teacher(splits: Splits) -> None:
    """The same gate with the teacher as the matcher."""
    here = {"index": build(splits.reference, "whole"), "matcher": TEACHER, "max_tokens": FEWEST}
    against_classic(splits.test + splits.test_prose, **here, ablate=True)


def model(splits: Splits) -> None:
    here = {"index": build(splits.reference, "whole"), "llm": TEACHER}
    show("the language model", splits.test, "perplexity", **here, methods="llm,llm+corpus")


def kenlm(splits: Splits) -> None:
    """KenLM's 5-gram of the index's tokens, at the positions that the other stages score."""
    from benchmarks.kenlm_baseline import Baseline, estimate

    index = spanwise.open_index(build(splits.training, "books", fuzzy=False))
    baseline = Baseline(index, estimate(index, splits.test[0].parent))
    for file in splits.test:
        documents = [index.encode(json.loads(line)["text"]) for line in file.read_text().splitlines()]
        places = [(tokens, at) for tokens in documents for at in range(1, len(tokens))][:POSITIONS]
        predicted, probability = np.array([baseline.predict(*place) for place in places]).T
        accuracy = by_blocks(predicted == [tokens[at] for tokens, at in places])
        print(
            f"| KenLM | {file.stem} ({len(places):,}) | {accuracy} | {np.exp(-np.log(probability).mean()):.1f} |",
            flush=True,
        )


def context_lengths(splits: Splits) -> None:
    here = {"index": fitting_index(splits), "methods": "exact,gim,mixture"}
    show("context lengths", splits.long, "perplexity", **here, context_length="128,1024,8192", max_tokens=FEWER)


def experiments(splits: Splits) -> None:
    for matcher in ("short-embedding", "short-code"):
        show(matcher, splits.test, matcher=matcher, methods="fuzzy", max_tokens=FEWER)
    for rate in (0, 0.3):
        settings = {"matcher": MATCHER, "methods": "exact,fuzzy", "typos": rate, "max_tokens": FEWER}
        show(f"typos in {rate:.0%} of words", splits.test, **settings)


def index_sizes(splits: Splits) -> None:
    indices = {name: [file] for name, file in splits.smaller.items()} | {"plain": splits.reference}
    for name, corpus in indices.items():
        settings = {"index": build(corpus, name, fuzzy=False), "methods": "mixture", "max_tokens": FEWER}
        show(f"the index {name}", splits.test, "perplexity", **settings)


def build(corpus: list[Path], name: str, fuzzy: bool = True) -> str:
    """Index a corpus, with a fuzzy index or without, and return the name."""
    spanwise.index(corpus, name=name)
    if fuzzy:
        spanwise.embed(name)
    return name


def fitting_index(splits: Splits) -> str:
    """Build the index that lacks the fitting and validation novels. Its fuzzy index is a cheap one."""
    spanwise.embed(build(splits.training, "books", fuzzy=False), train_tokens=3_000_000, fraction=0.25)
    return "books"


def against_classic(texts: list[Path], **settings: Any) -> None:
    """Show every method; then the two that use a gate with the classic one, and how much better the default is."""
    default = show("the default gate", texts, "perplexity", **settings)
    settings |= {"methods": "gim,mixture", "classic_gate": True, "ablate": False}
    classic = show("the classic gate", texts, "perplexity", **settings)
    show_gains("default less classic", texts, default, classic)


def show_gains(title: str, texts: list[Path], new: pa.Table, old: pa.Table) -> None:
    """Print the paired change in accuracy between two runs' predictions."""
    for method in ("gim", "mixture"):
        gains = [by_blocks(hits(new, file.stem, method) - hits(old, file.stem, method)) for file in texts]
        print(f"| {method}, {title}, paired | {' | '.join(gains)} |", flush=True)


def hits(predictions: pa.Table, dataset: str, method: str) -> np.ndarray:
    """Return 1 for each position that a method got right, and 0 for each other, in the order of the text."""
    rows = predictions.filter((pc.field("dataset") == dataset) & (pc.field("method") == method))
    return rows.sort_by([("document", "ascending"), ("position", "ascending")])["correct"].to_numpy().astype(float)


def by_blocks(values: np.ndarray) -> str:
    """Return the mean in percent, with half its 95% interval from resampling blocks of positions."""
    blocks = np.arange(len(values)) // BLOCK
    mean = ratio_intervals(np.bincount(blocks, values)[:, None], np.bincount(blocks)[:, None], seed=0)
    return f"{100 * mean.value[0]:.1f} ± {50 * (mean.high[0] - mean.low[0]):.1f}"


def show(title: str, texts: list[Path], *measures: str, **settings: Any) -> pa.Table:
    """Evaluate, print a line for each method with a column for each data set, and return the predictions."""
    run = spanwise.evaluate(texts, **{"max_tokens": POSITIONS, "name": title} | settings)
    lines: dict[str, list[dict[str, Any]]] = {}
    for row in run.summary["scores"] + run.summary["ablations"]:
        keys = (row["method"], row["threshold"], row["context_length"], row.get("dropped"))
        lines.setdefault(" ".join(str(key) for key in keys if key is not None), []).append(row)
    print(f"\n{title}: " + ", ".join(f"{row['dataset']} ({row['tokens']:,})" for row in next(iter(lines.values()))))
    for name, rows in lines.items():
        value = "difference" if "difference" in rows[0] else "accuracy"
        cells = [f"{100 * row[value]:.1f} ± {50 * (row['ci_high'] - row['ci_low']):.1f}" for row in rows]
        cells.append(f"mean {100 * fmean(row[value] for row in rows):.2f}")
        cells += [" / ".join(f"{row[measure]:.1f}" for row in rows) for measure in measures if rows[0].get(measure)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return run.table("predictions")


def main() -> None:
    choosing = matchers, losses, tune, gate, validate
    testing = headline, prose, whole, exact_only, teacher, model, kenlm, context_lengths, experiments, index_sizes
    stages = {stage.__name__: stage for stage in (*choosing, *testing)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("stages", nargs="*", help=f"of {', '.join(stages)}; all but `gate` by default")
    parser.add_argument("--essays", type=Path, default=ESSAYS, help="the folder of the essays")
    options = parser.parse_args()
    os.environ["SPANWISE_WORKSPACE"] = str(options.workspace.resolve())
    logging.basicConfig()
    splits = prepare(options.corpus.resolve(), Path(f"{options.workspace.resolve()}-texts"), options.essays)
    with spanwise.connect():
        for name in options.stages or [name for name in stages if name != "gate"]:
            stages[name](splits)


if __name__ == "__main__":
    main()
