"""`generate`: continue prompts on Ray actors, with each kind of draft."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.keys import unit_key
from spanwise.storage.readers.formats.contents import describe_file
from spanwise.storage.readers.formats.files import TABLE_SUFFIXES
from spanwise.storage.readers.formats.records import Tally, bad_record
from spanwise.storage.readers.prompts import Prompt, read_prompts
from spanwise.storage.results.tables import INPUT_FILES
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.generate import comparison, scores
from spanwise.tasks.gim.generate.comparison import Draft, DraftMeasures, Setup
from spanwise.tasks.gim.generate.prompting import encode_prompt
from spanwise.tasks.models.causal import resolve_model
from spanwise.tasks.rows import Row, Rows
from spanwise.tasks.twikers.finetune.stored import StoredAdapter
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.finetune import ADAPTER
from spanwise.workflows.generate.config import GIM_DRAFTS, GenerateConfig
from spanwise.workflows.generate.tables import DRAFT_SPANS, GENERATION_SCORES, GENERATIONS, GenerateSummary
from spanwise.workflows.reading import run_name
from spanwise.workflows.settings import SourcesConfig
from spanwise.workflows.sources import resolve_sources


def generate(job: Job, config: GenerateConfig) -> GenerateSummary:
    """Continue each prompt with each draft, and return the drafts' scores."""
    tally = Tally(config.skip_bad_records)
    files = job.find_files(config.prompts)
    prompts = read_prompts(
        files,
        config.encoding,
        config.text_column,
        config.id_column,
        tally,
        job.report_input,
        config.system_column,
        job.warn,
    )
    names_columns = config.text_column or config.id_column or config.system_column
    if names_columns and not any(file.suffix in TABLE_SUFFIXES for file in files):
        job.warn(f"{files[0].location} is read as one prompt a line, so the columns that were named are not used.")
    adapter = _open_adapter(job, config)
    setup = _set_up(job, config, adapter)
    encoded = _encode(prompts, setup, adapter, False if config.no_chat else None, tally)

    job.start(config.name or run_name(files))
    job.publish(INPUT_FILES, (describe_file(file, config.encoding) for file in files))
    job.leave_out(tally.left_out)
    if setup.index:
        job.host(index := setup.index.open())
        setup = replace(setup, index=index.pinned)
    if adapter and adapter.additions and "gim-tree" in config.draft:
        job.warn(f"with {' and '.join(adapter.additions)}, gim-tree verifies one branch at a time, and not a tree.")
    if cramped := sum(setup.room(ids) < config.max_new_tokens for _, ids in encoded):
        job.warn(f"{cramped:,} prompts leave the model room for fewer than {config.max_new_tokens:,} new tokens.")
    units = [
        Unit(
            unit_key(setup, prompt.dataset, prompt.id, prompt.content, ids),
            partial(comparison.compare_drafts, setup, job.run_id, prompt, ids),
        )
        for prompt, ids in encoded
    ]
    outputs = job.compute("generate", units, gpus=config.gpus, memory=setup.model.memory(), actors=True)
    writer = {"model": setup.model.name, "adapter": adapter and adapter.reference}
    job.publish_outputs(GENERATIONS, outputs, comparison.TEXTS, **writer)
    job.publish_outputs(DRAFT_SPANS, outputs, comparison.SPANS)
    return _report(job, config, writer, [prompt for prompt, _ in encoded], outputs)


def _open_adapter(job: Job, config: GenerateConfig) -> StoredAdapter | None:
    if not config.adapter:
        return None
    adapter = StoredAdapter.of(job.workspace.artifacts(ADAPTER).open(config.adapter).require_valid(), config.dtype)
    adapter.require_writing()
    if config.model and resolve_model(config.model, config.dtype)[0].key != adapter.base.key:
        raise InputError(f"the adapter {adapter.name!r} was trained on {adapter.base.locator}.\nLeave out --model.")
    job.inputs |= {"adapter": adapter.reference}
    return adapter


def _set_up(job: Job, config: GenerateConfig, adapter: StoredAdapter | None) -> Setup:
    wanted = SourcesConfig.parse(config.model_dump(include={"index", "matcher", "dtype"}))
    sources = resolve_sources(job.workspace, wanted, adapter.base.locator if adapter else config.model)
    model = sources.llm
    assistant = resolve_model(config.assistant, config.dtype)[0] if config.assistant else None
    assert model
    if assistant:
        model.tokenizer.require_same(assistant.tokenizer, "--model", "--assistant")
        if assistant == model and not adapter:
            raise InputError("a model cannot be its own assistant.\nPass a smaller one as --assistant.")
    parts: dict[str, Any] = {"model": model, "assistant": assistant, "index": sources.index, "matcher": sources.matcher}
    job.inputs |= {name: part.reference for name, part in parts.items() if part}
    drafts = tuple(
        Draft(name, length)
        for name in config.draft
        for length in (config.lookup_tokens if name == "prompt-lookup" else [None])
    )
    index = sources.index.pinned if sources.index else None
    return Setup(model, drafts, config.decoding, config.seed, index, sources.matcher, assistant, adapter)


def _encode(
    prompts: Sequence[Prompt], setup: Setup, adapter: StoredAdapter | None, chat: bool | None, tally: Tally
) -> list[tuple[Prompt, list[int]]]:
    from transformers import AutoTokenizer

    tokenizer = adapter.load_tokenizer() if adapter else setup.model.pretrained(AutoTokenizer)
    encode = adapter.encode_prompt if adapter else encode_prompt
    encoded = []
    problems = []
    for prompt in prompts:
        try:
            ids = encode(tokenizer, prompt.content, chat)
            if setup.room(ids) < 1:
                raise ValueError(f"it has {len(ids):,} tokens, and the model reads {setup.room([]):,} in all")
            encoded.append((prompt, ids))
        except ValueError as error:
            problems.append((prompt.place, error))
    if problems and not (tally.skip_bad and encoded):
        raise bad_record(*problems[0], tally, usable=bool(encoded))
    tally.left_out["bad"] += len(problems)
    return encoded


def _report(
    job: Job, config: GenerateConfig, writer: Row, prompts: Sequence[Prompt], outputs: Sequence[Output[DraftMeasures]]
) -> GenerateSummary:
    datasets: dict[str, list[Rows]] = {}
    for prompt, output in zip(prompts, outputs, strict=True):
        datasets.setdefault(prompt.dataset, []).append(output.summary.rows)
    rows = [
        {"dataset": name} | row
        for name, measures in datasets.items()
        for row in scores.score_drafts(measures, config.seed)
    ]
    job.publish(GENERATION_SCORES, rows, **writer)
    overall = scores.score_drafts([output.summary.rows for output in outputs], config.seed)
    for measure in ("tokens_per_pass", "tokens_per_second", "speedup"):
        for row in overall:
            job.metric(measure, scores.draft_name(row), value=row.get(measure))
        for row in rows:
            job.metric(f"dataset_{measure}", scores.draft_name(row), row["dataset"], value=row.get(measure))
    job.figure("tokens-per-pass", scores.bars(rows, "tokens_per_pass", "Tokens for each forward pass"))
    if "none" in config.draft:
        job.figure("speed-up", scores.bars(rows, "speedup", "Speed against plain decoding, with 95% intervals"))

    if looping := max(row["looping"] for row in overall):
        job.warn(f"the model repeats itself in {looping:,} of {len(prompts):,} outputs, which flatters any draft.")
    for row in overall:
        if row["draft"] in GIM_DRAFTS and (differing := row["prompts"] - row.get("same_as_none", row["prompts"])):
            job.warn(
                f"{differing:,} outputs differ between {row['draft']} and none. A wider pass rounds otherwise, "
                "which can tip a near tie; that is common in 16 bits and rare in float32."
            )
    return GenerateSummary(rows)
