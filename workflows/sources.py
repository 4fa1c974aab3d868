"""Opening the sources that a config names, and checking that they fit together."""

import math
from collections.abc import Iterator, Sequence

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.matcher.fuzzy_index import FuzzyIndex
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.gim.ngram.shards import Hosts
from spanwise.tasks.gim.predict.catalogue import Tuning
from spanwise.tasks.gim.predict.gate import Gate, default_gate
from spanwise.tasks.gim.predict.sources import Sources
from spanwise.tasks.models.causal import Model, resolve_model
from spanwise.tasks.models.hub import load_tokenizer
from spanwise.tasks.models.tokenizer import StoredTokenizer, Tokenizer
from spanwise.workflows.distill import MATCHER
from spanwise.workflows.embed import FUZZY_INDEX
from spanwise.workflows.evaluate import GATE
from spanwise.workflows.index import INDEX
from spanwise.workflows.settings import DEFAULT_THRESHOLD, GPT2, SourcesConfig


def resolve_sources(
    workspace: Workspace,
    config: SourcesConfig,
    llm: str | None = None,
    *,
    stored_gate: bool = True,
    hosts: Hosts | None = None,
) -> Sources:
    """Open what `config` names. All of it must use one tokenizer."""
    index = Index(workspace.artifacts(INDEX), config.index, hosts=hosts) if config.index else None
    users = {f"the index {index.name!r}": index.tokenizer} if index else {}
    matcher = model = None
    if config.matcher:
        matcher, users[f"the matcher {config.matcher!r}"] = resolve_matcher(workspace, config.matcher, config.dtype)
    if llm:
        model, users[f"the model {llm!r}"] = resolve_model(llm, config.dtype)
    if config.tokenizer or not users:
        users["--tokenizer"] = load_tokenizer(config.tokenizer or GPT2)
    (owner, tokenizer), *others = users.items()
    for other, other_tokenizer in others:
        tokenizer.identity.require_same(other_tokenizer.identity, owner, other)
    keys = [matcher.key] if matcher else []
    fuzzy_index = FuzzyIndex.find(workspace.artifacts(FUZZY_INDEX), index, keys) if index else None
    stored = config.gate and stored_gate and workspace.artifacts(GATE).open(config.gate).require_valid()
    gate = Gate.stored(stored) if stored else default_gate(config.classic_gate)
    return Sources(tokenizer, gate, index, matcher, fuzzy_index, model)


def resolve_matcher(workspace: Workspace, reference: str, dtype: str) -> tuple[Matcher, Tokenizer]:
    """Open the distilled matcher of this name if there is one, and otherwise the language model."""
    distilled = workspace.artifacts(MATCHER)
    names = distilled.names()
    if reference.partition("@")[0] in names:
        matcher = Matcher.distilled(distilled.open(reference).require_valid())
        return matcher, StoredTokenizer(matcher.tokenizer, distilled.tokenizers(matcher.name)).load()
    try:
        model, tokenizer = resolve_model(reference, dtype)
    except InputError as error:
        hint = suggest(reference, names) if names else "`spanwise distill` makes one."
        reason = str(error).partition("\n")[0]
        raise InputError(f"{reference!r} is no matcher of this workspace, and {reason}\n{hint}") from None
    return Matcher.of_model(model), tokenizer


def caveats(workspace: Workspace, sources: Sources, context_length: float = math.inf) -> Iterator[str]:
    """Yield what a user might wrongly assume about these sources."""
    index = sources.index
    matcher = sources.matcher
    fuzzy = workspace.artifacts(FUZZY_INDEX)
    unused = index and not sources.fuzzy_index and index.name in fuzzy.names()
    if index and unused and (matcher or not fuzzy.open(index.name).details["matcher_key"]):
        yield (
            f"corpus-fuzzy is left out: the fuzzy index of {index.name!r} is for another version of it, or another "
            "matcher or --dtype. `spanwise embed` builds one that fits."
        )
    if matcher and context_length < matcher.window:
        yield (
            f"the matcher reads up to {matcher.window} tokens whatever the --context-length, so at {context_length} "
            "the fuzzy sources know more of the text than the others."
        )


def is_gated(config: SourcesConfig, thresholds: Sequence[int], gate: Gate) -> bool:
    """Return whether the gate has a say in which source `gim` takes."""
    if config.gim_rule:
        return config.gim_rule == "gated"
    return list(thresholds) == [DEFAULT_THRESHOLD] and not gate.is_classic


def tuning_of(config: SourcesConfig, matcher: Matcher | None, llm_weight: float = 1) -> Tuning:
    """Return the numbers that shape a prediction, with the default temperature for this kind of matcher."""
    # A student's cosines lie closer together than its teacher's, so they need a lower temperature.
    temperature = config.temperature or (0.1 if matcher and isinstance(matcher.weights, Model) else 0.04)
    return Tuning(temperature, config.corpus_temperature, config.neighbours, config.probes, llm_weight)
