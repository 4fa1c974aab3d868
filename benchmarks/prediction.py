"""The prediction study, stage by stage. Finished work is reused, so any stage can be run again.

    python -m benchmarks.prediction CORPUS WORKSPACE [STAGE...]

CORPUS holds `reference/`, `eval-books/` and `wikitext-2-raw/`. The stages `tune` and `gate` see validation texts only.
"""

import argparse
import logging
import os
from pathlib import Path
from statistics import fmean
from typing import Any

import spanwise
from benchmarks.splits import POSITIONS, Splits, prepare
from spanwise.storage.readers.formats.files import find_files
from spanwise.tasks.gim.predict import gate as gates
from spanwise.workflows.engine.job import Job
from spanwise.workflows.evaluate.config import EvaluateConfig
from spanwise.workflows.evaluate.gates import collect_statistics, fit_gate
from spanwise.workflows.settings import GPT2 as TEACHER
from spanwise.workflows.sources import resolve_sources

MATCHER = "novels"
FRACTION = 0.055  # Of the reference, just over a million positions.
FEWER = 8191  # Positions, for the side experiments that need vectors of their own.
SHORT = {"tokens": 24_000, "epochs": 12}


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
    here = {"index": build(splits.training), "matcher": MATCHER}
    for temperature in (0.04, 0.06, 0.1):
        show(
            f"temperature {temperature}",
            splits.validation,
            **here,
            methods="gim,fuzzy",
            temperature=temperature,
            threshold="3,4,5,6,9",
        )
    for temperature in (0.02, 0.04):
        show(
            f"corpus temperature {temperature}",
            splits.validation,
            **here,
            methods="corpus-fuzzy",
            corpus_temperature=temperature,
        )


def gate(splits: Splits) -> None:
    """Fit the default gate from random weights, over three sizes of index, and write it into the package."""
    indices = [build(splits.training), *(build([file], name) for name, file in splits.smaller.items())]
    config = EvaluateConfig.parse({"texts": splits.validation, "matcher": MATCHER, "fit_tokens": POSITIONS})
    files = find_files(config.texts)

    def fit(job: Job, _: EvaluateConfig) -> None:
        job.start("default")
        sources = [resolve_sources(job.workspace, config.model_copy(update={"index": index})) for index in indices]
        statistics = [output for each in sources for output in collect_statistics(job, config, files, each)]
        fitted = gates.Gate.stored(fit_gate(job, "default", statistics, None, config.seed))
        Path(gates.__file__).with_name(f"default_{gates.FILE}").write_bytes(fitted.data)

    Job("gate", config).run(fit)


def headline(splits: Splits) -> None:
    here = {"index": build(splits.reference)}
    show("the distilled matcher", splits.test, "perplexity", **here, matcher=MATCHER, llm=TEACHER, ablate=True)
    show(
        "the paper's settings", splits.test, **here, matcher=MATCHER, methods="fuzzy,gim", threshold=9, temperature=0.1
    )
    show("no matcher", splits.test, "perplexity", **here, methods="gim,mixture")
    show("the teacher as matcher", splits.test, **here, matcher=TEACHER, methods="fuzzy,gim,mixture")


def experiments(splits: Splits) -> None:
    for matcher in ("short-embedding", "short-code"):
        show(matcher, splits.test, matcher=matcher, methods="fuzzy", max_tokens=FEWER)
    for rate in (0, 0.3):
        show(
            f"typos in {rate:.0%} of words",
            splits.test,
            matcher=MATCHER,
            methods="exact,fuzzy",
            typos=rate,
            max_tokens=FEWER,
        )
    here = {"index": build(splits.reference), "matcher": MATCHER}
    show("context lengths", splits.test, **here, methods="gim", context_length="256,1024,4096")


def index_sizes(splits: Splits) -> None:
    """The default gate against one refitted for each index. The largest's is refitted before the last novels go in."""
    smaller = {name: (build([file], name),) * 2 for name, file in splits.smaller.items()}
    for name, (fitted_with, index) in (smaller | {"whole": (build(splits.training), build(splits.reference))}).items():
        fitting = {"fit_gate": splits.validation, "fit_tokens": POSITIONS, "gate": name, "max_tokens": 512}
        spanwise.evaluate(splits.test, index=fitted_with, matcher=MATCHER, methods="mixture", **fitting)
        for title, chosen in (("default", None), ("refitted", name)):
            settings = {"index": index, "matcher": MATCHER, "methods": "mixture", "gate": chosen}
            show(f"{name}, {title} gate", splits.test, "perplexity", **settings)


def build(corpus: list[Path], name: str = "books") -> str:
    """Index and embed a corpus, and return that version's name. Versions of one name share their finished parts."""
    built = spanwise.index(corpus, name=name)
    spanwise.embed(name, matcher=MATCHER, fraction=FRACTION)
    return f"{name}@{built.summary['version']}"


def show(title: str, texts: list[Path], *measures: str, **settings: Any) -> None:
    """Evaluate, and print a line for each method with a column for each data set."""
    summary = spanwise.evaluate(texts, **{"max_tokens": POSITIONS, "name": title} | settings).summary
    lines: dict[str, list[dict[str, Any]]] = {}
    for row in summary["scores"] + summary["ablations"]:
        keys = (row["method"], row["threshold"], row["context_length"], row.get("dropped"))
        lines.setdefault(" ".join(str(key) for key in keys if key is not None), []).append(row)
    print(f"\n{title}: " + ", ".join(f"{row['dataset']} ({row['tokens']:,})" for row in next(iter(lines.values()))))
    for name, rows in lines.items():
        value = "difference" if "difference" in rows[0] else "accuracy"
        cells = [f"{100 * row[value]:.1f} ± {50 * (row['ci_high'] - row['ci_low']):.1f}" for row in rows]
        cells.append(f"mean {100 * fmean(row[value] for row in rows):.2f}")
        cells += [" / ".join(f"{row[measure]:.1f}" for row in rows) for measure in measures if rows[0].get(measure)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    every = (matchers, losses, tune, gate, headline, experiments, index_sizes)
    stages = {stage.__name__: stage for stage in every}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("stages", nargs="*", help=f"of {', '.join(stages)}; all but `gate` by default")
    options = parser.parse_args()
    os.environ["SPANWISE_WORKSPACE"] = str(options.workspace.resolve())
    logging.basicConfig()
    splits = prepare(options.corpus.resolve(), Path(f"{options.workspace.resolve()}-texts"))
    with spanwise.connect():
        for stage in [stages[name] for name in options.stages] or [stage for stage in every if stage is not gate]:
            stage(splits)


if __name__ == "__main__":
    main()
