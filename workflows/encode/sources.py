"""Opening what the features are computed from, for a run or for a saved model."""

import logging
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import content_key
from spanwise.storage.readers.fmri.names import stem
from spanwise.storage.readers.fmri.scans import HDF5_SUFFIXES
from spanwise.storage.readers.fmri.words import Words
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.concepts.inference.scanner import Scanner
from spanwise.tasks.fmri import features
from spanwise.tasks.fmri.expectations import Expectations
from spanwise.tasks.fmri.features import Feature, Story
from spanwise.tasks.fmri.plan import CONTROLS, INDUCTION, RELEASED_CONTROLS, SHUFFLED_WORDS
from spanwise.tasks.fmri.saved import EncodingModel
from spanwise.tasks.fmri.timing import Timing
from spanwise.tasks.models.causal import resolve_model
from spanwise.tasks.models.tokenizer import StoredTokenizer, Tokenizer
from spanwise.workflows.concepts import DETECTOR
from spanwise.workflows.encode import ENCODING_MODEL
from spanwise.workflows.encode.config import EncodeConfig, FeaturesConfig
from spanwise.workflows.settings import SourcesConfig
from spanwise.workflows.sources import resolve_sources, tuning_of

Source = Feature | Expectations

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FeatureSources:
    """What a model's features are computed from."""

    features: dict[str, Feature]
    expectations: Expectations | None
    pinned: dict[str, Any]  # The settings that open exactly these again.
    shuffled: Expectations | None = None  # For the control of the released matcher.

    def as_released(self, seed: int) -> "FeatureSources":
        """Return the same, with the expectations that the paper's released code has, and those of shuffled words."""
        assert self.expectations
        expectations = replace(self.expectations, as_released=True)
        return replace(self, expectations=expectations, shuffled=replace(expectations, shuffle=seed))

    def at_layer(self, layer: int) -> "FeatureSources":
        """Return the same, with `llm` read at one of the layers that were asked for."""
        state = self.features["llm"]
        assert isinstance(state, features.HiddenState)
        changed = self.features | {"llm": replace(state, layer=layer)}
        return replace(self, features=changed, pinned=self.pinned | {"layer": layer})

    @property
    def sources(self) -> dict[str, Source]:
        """Each feature, and last what induction matches by."""
        matched_by = {INDUCTION: self.expectations, SHUFFLED_WORDS: self.shuffled}
        return {**self.features, **{name: source for name, source in matched_by.items() if source}}

    @property
    def versions(self) -> dict[str, str]:
        """A key for each feature that changes with its model or its table."""
        nothing = Story("", Words(()), Timing(None, 0, 0))
        known = ("embedding", "llm", "concepts", INDUCTION)
        return {name: content_key(source.key(nothing)) for name in known if (source := self.sources.get(name))}


def open_features(
    workspace: Workspace, config: FeaturesConfig, groups: Collection[str], store: Callable[[Tokenizer], StoredTokenizer]
) -> FeatureSources:
    """Return the sources of `groups`. `store` puts a tokenizer where it can be loaded from."""
    by_name = dict[str, Feature](rate=features.Rate())
    expectations = None
    pinned = config.model_dump(include=FeaturesConfig.model_fields.keys() - {"workspace"})
    if "embedding" in groups and Location.parse(config.embeddings).is_file():
        by_name["embedding"] = features.VectorTable(find_files([config.embeddings])[0])
        pinned["embeddings"] = Location.parse(config.embeddings).uri
    elif "embedding" in groups:
        model = resolve_model(config.embeddings, encoders=True)[0]
        by_name["embedding"] = features.InputEmbedding(model)
        pinned["embeddings"] = model.locator
    if "llm" in groups:
        model = resolve_model(config.llm, config.dtype)[0]
        layer = round(model.layers * 2 / 3) if (last := config.layers[-1]) is None else last
        if layer > model.layers:
            raise InputError(f"{config.llm!r} has no layer {layer}.\nChoose from 0 to {model.layers}.")
        by_name["llm"] = features.HiddenState(model, layer, min(config.context, model.max_positions - 1))
        pinned["llm"] = model.locator
    if "concepts" in groups:
        scanner = Scanner(workspace.artifacts(DETECTOR).open(str(config.detector)).require_valid())
        if scanner.reads_images:
            raise InputError(f"{config.detector!r} reads images.\nPass a detector of texts.")
        by_name["concepts"] = features.ConceptScores(scanner)
        pinned["detector"] = scanner.reference
    if INDUCTION in groups:
        settings = SourcesConfig.parse({"matcher": config.matcher, "dtype": config.dtype})
        sources = resolve_sources(workspace, settings)
        stored = sources.pinned(store(sources.tokenizer))
        expectations = Expectations(stored, tuning_of(settings, sources.matcher), config.threshold)
        pinned["matcher"] = sources.matcher and sources.matcher.locator
    return FeatureSources({name: feature for name, feature in by_name.items() if name in groups}, expectations, pinned)


def open_arrays(config: EncodeConfig, stories: Collection[str]) -> Mapping[str, Feature]:
    """Return the user's features by name, each with a file for every one of `stories`."""
    by_name = {}
    for name, folder in config.user_arrays.items():
        if name in ("rate", "embedding", "llm", "concepts", INDUCTION, *CONTROLS, *RELEASED_CONTROLS) or "+" in name:
            raise InputError(f"your own feature cannot be called {name!r}.\nChoose another name, with no plus sign.")
        arrays = [file for file in find_files([folder]) if file.suffix in (".npy", *HDF5_SUFFIXES)]
        files = {stem(file.location).casefold(): file for file in arrays}
        if absent := [story for story in stories if story.casefold() not in files]:
            raise InputError(f"{folder} has no {absent[0]}.npy.\nGive it an array for every story.")
        by_name[name] = features.UserArrays({story: files[story.casefold()] for story in stories})
    return by_name


def load_encoding(name: str, workspace: str | os.PathLike[str] | None = None, **moved: Any) -> EncodingModel:
    """Load the encoding model `name`, or `name@version`. It needs no Ray.

    moved: `embeddings`, `llm` or `matcher`, if that file or folder is no longer where it was.
    """
    home = Workspace.at(workspace)
    manifest = home.artifacts(ENCODING_MODEL).open(name).require_valid()
    config = FeaturesConfig.parse(manifest.details["sources"] | moved)
    opened = open_features(home, config, manifest.details["features"], partial(Tokenizer.save, folder=home.tokenizers))
    for changed in (group for group, key in opened.versions.items() if key != manifest.details["versions"][group]):
        log.warning("what %s is computed from has been changed, moved or copied since %s was fitted.", changed, name)
    return EncodingModel(manifest, opened.features, opened.expectations)
