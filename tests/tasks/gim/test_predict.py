"""Every source and method against a direct computation."""

import math
import re
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from spanwise.storage.readers.corpus.documents import Document
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.matcher import faiss_parts, fuzzy_index, light_parts, vectors
from spanwise.tasks.gim.matcher.light import LightMatcher
from spanwise.tasks.gim.matcher.light_training import LightTraining
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.predict import evidence, track_record
from spanwise.tasks.gim.predict.batch import Batch
from spanwise.tasks.gim.predict.catalogue import FAMILIES, METHODS, NAMED, SOURCE_NAMES, Tuning, Variant
from spanwise.tasks.gim.predict.explanation import explain_next_token
from spanwise.tasks.gim.predict.gate import default_gate
from spanwise.tasks.gim.predict.methods import predict
from spanwise.tasks.gim.predict.sources import Sources
from spanwise.tasks.gim.predict.typos import with_typos
from spanwise.tasks.gim.predict.windows import Window
from spanwise.tasks.models.causal import resolve_model
from spanwise.workflows.embed import FUZZY_INDEX
from tests.support import oracles
from tests.support.browser import browser_page
from tests.support.corpora import GPT2, build_index, load_tokenizer, random_documents
from tests.support.models import END, spell

CORPUS = random_documents(0, 10, 80, 7)
TEXT = np.array([*random_documents(1, 1, 50, 7)[0], 200, *CORPUS[3][:12], 200, 1, 2, *CORPUS[3][:9], 5])
TUNING = Tuning(temperature=0.1, corpus_temperature=0.04, neighbours=20, probes=1000, llm_weight=0.7)
MATCHING = [name for name, source in NAMED.items() if source.family]
PAGE = "No. 7: Ann ran,\nand Bob ran far\n\nNo. 12: Cy ran,\nand Di sat far\n\nNo. 3: Ann sat,\nand"


@pytest.fixture(scope="module")
def sources(tmp_path_factory, words, tiny_model):
    folder = tmp_path_factory.mktemp("sources")
    index = build_index(folder, CORPUS, words, 250)
    workspace = Workspace.at(folder / "workspace")
    model, _ = resolve_model(str(tiny_model))
    matcher = Matcher.of_model(model)
    fuzzy = workspace.artifacts(FUZZY_INDEX)

    def run(key, work, *arguments):
        attempt = fuzzy.parts("test").attempt(key)
        return attempt.commit(work(*arguments, attempt))

    embedded = [
        run(f"v{n}", vectors.write_vectors, matcher, shard.output, [(0, shard.size)])
        for n, shard in enumerate(index.shards)
    ]
    quantiser = run("q", faiss_parts.train_quantiser, embedded, 4, 0)
    parts = [run(f"p{n}", faiss_parts.compress, quantiser, unit, [embedded[n]]) for n, unit in enumerate(index.units)]
    assert len(parts) > 1
    found = fuzzy_index.FuzzyIndex(fuzzy.publish("test", [quantiser, *parts], {}), index)
    return Sources(index.tokenizer, default_gate(), index, matcher, found, model)


def batch_of(sources, text):
    return Batch([Window(0, 0, 1, len(text))], [text], lambda _: sources.matcher.embed(text[:-1]))


def standardised(values):
    return (np.array(values) - np.mean(values)) / (np.std(values) + 1e-3) if len(values) else []


def by_likeness(sources, likeness, context):
    texts = sources.tokenizer.token_texts(context)
    shapes = [re.sub("[0-9]+", "0", re.sub("[a-z]+", "a", re.sub("[A-Z]+", "A", text))) for text in texts]
    shapes = [re.sub("\n+", "\n", shape) for shape in shapes]
    end = len(context)
    scores = {at: -likeness.recency * math.log(4 + end - at) for at in range(end)}
    for labels, coefficients in ((context, likeness.tokens), (shapes, likeness.shapes)):
        for back, coefficient in enumerate(coefficients, 1):
            for at in range(back, end):
                scores[at] += coefficient * (labels[at - back] == labels[end - back])
    if likeness.similarity:
        own = sources.matcher.embed(np.array(context))
        for back, coefficient in enumerate(likeness.similarity[:end], 1):
            for at, score in enumerate(standardised(own[:-back] @ own[-back]), back):
                scores[at] += coefficient * score
        del scores[0]
    if likeness.column:
        lines = ["".join(texts[:at]).split("\n") for at in range(end + 1)]
        apart = {at: abs(len(lines[at][-1]) - len(lines[end][-1])) for at in scores if len(lines[at]) > 1}
        scores = {at: scores[at] - likeness.column * math.log(1 + apart[at]) for at in apart}
    weights = Counter()
    for at, score in scores.items():
        weights[context[at]] += math.exp(score)
    return weights


def direct(sources, source, context):
    """Return a source's weights by token, from its definition."""
    context = context.tolist()
    if source.likeness and not source.in_corpus:
        return by_likeness(sources, source.likeness, context)
    if source.is_fuzzy:
        own = sources.matcher.embed(np.array(context))
        pairs = zip(own[:-1] @ own[-1], context[1:], strict=True)
        temperature = TUNING.temperature
        if source.in_corpus:
            near = sources.fuzzy_index.search(own[-1:], TUNING.neighbours, TUNING.probes)
            pairs = zip(near.similarity[0], near.tokens[0], strict=True)
            temperature = TUNING.corpus_temperature
        weights = Counter()
        for cosine, token in pairs:
            if source.likeness:
                weights[token] += math.exp(
                    (cosine - 1) * source.likeness.similarity[0] / (near.similarity.std() + 1e-3)
                )
            else:
                weights[token] += math.exp((cosine - 1) * source.sharpness / temperature)
        return weights
    if source.length is None:
        return (oracles.infinigram(CORPUS, context) if source.in_corpus else oracles.exact(context))[1]
    if source.length > len(context):
        return Counter()
    texts = [[*d, END] for d in CORPUS] if source.in_corpus else [context]
    suffix = context[len(context) - source.length :]
    return Counter(t[at] for t in texts for at in range(source.length, len(t)) if t[at - source.length : at] == suffix)


def dense(weights):
    return np.array([weights[token] for token in range(300)]) / (sum(weights.values()) or 1)


def test_every_sources_distribution_equals_its_definition(sources, monkeypatch):
    monkeypatch.setattr(evidence, "_BLOCK_POSITIONS", range(5, 8))
    for block in evidence.gather(sources, batch_of(sources, TEXT), TUNING, MATCHING):
        assert block.by_source.keys() == set(MATCHING)
        for name, continuations in block.by_source.items():
            source = NAMED[name]
            expected = [dense(direct(sources, source, TEXT[:at])) for at in block.positions]
            assert continuations.share(np.tile(np.arange(300), (len(expected), 1))) == pytest.approx(
                np.array(expected), abs=2e-3
            )
            text = np.concatenate([shard.tokens for shard in sources.index.shards]) if source.in_corpus else TEXT
            tops = continuations.top()
            assert text[continuations.place(tops)[tops >= 0]].tolist() == tops[tops >= 0].tolist()


@pytest.mark.parametrize("name", ["context-shape", "context-column"])
def test_shapes_and_columns_of_a_page_equal_their_definitions(name):
    alone = Sources(load_tokenizer(GPT2), default_gate())
    text = alone.tokenizer.encode(PAGE).ids.astype(np.int64)
    (block,) = evidence.gather(alone, Batch([Window(0, 0, 1, len(text))], [text], None), TUNING, [name])
    expected = [direct(alone, NAMED[name], text[:at]) for at in block.positions]
    expected = np.array([[weights[token] / (weights.total() or 1) for token in text] for weights in expected])
    assert block.by_source[name].share(np.tile(text, (len(expected), 1))) == pytest.approx(expected, abs=1e-5)
    assert expected[-1].any()


def test_a_track_record_sums_up_the_positions_just_before(sources, monkeypatch):
    for module in (evidence, track_record):
        monkeypatch.setattr(module, "HISTORY", 6)
    monkeypatch.setattr(evidence, "_BLOCK_POSITIONS", range(4, 5))
    batch = replace(batch_of(sources, TEXT), windows=[Window(0, 0, 9, len(TEXT))])
    blocks = evidence.gather(sources, batch, TUNING, ["context"], records=True)
    records = np.concatenate([block.records["context"] for block in blocks])
    for at, record in zip(batch.positions, records, strict=True):
        past = [(*oracles.exact(TEXT[:each].tolist()), TEXT[each]) for each in range(at - 6, at)]
        logs = [math.log(1 + 1000 * counts[target] / counts.total()) / 4 for _, counts, target in past]
        hits = sum(oracles.ranked(counts)[0][0] == target for _, counts, target in past)
        lengths = [length for length, _, _ in past]
        unusual = (oracles.exact(TEXT[:at].tolist())[0] - np.mean(lengths)) / (np.std(lengths) + 1e-3)
        assert record == pytest.approx([logs[-1], sum(logs) / 10, 2 * hits / 10, np.clip(unusual, -4, 4) * 0.3])


@pytest.mark.parametrize("classic", [False, True])
def test_a_positions_prediction_is_the_same_however_the_work_is_cut(sources, monkeypatch, classic):
    sources = replace(sources, gate=default_gate(classic))
    variant = Variant("mixture")
    whole = predict(sources, batch_of(sources, TEXT), TUNING, [variant])[variant]
    monkeypatch.setattr(evidence, "_BLOCK_POSITIONS", range(7, 8))
    windows = [Window(0, 0, 20, 31), Window(0, 0, 31, len(TEXT))]
    batch = Batch(windows, [TEXT[:31], TEXT], lambda window: sources.matcher.embed(TEXT[: window.stop - 1]))
    cut = predict(sources, batch, TUNING, [variant])[variant]
    assert cut.target_probability == pytest.approx(whole.target_probability[19:], abs=1e-4)


@pytest.mark.parametrize("copied_bytes", [0, 1 << 30], ids=["mapped", "copied"])
def test_compressed_search_finds_what_exact_search_does(sources, monkeypatch, copied_bytes):
    monkeypatch.setattr(faiss_parts, "_COPIED_BYTES", copied_bytes)
    sources = replace(sources, fuzzy_index=fuzzy_index.FuzzyIndex(sources.fuzzy_index.manifest, sources.index))
    corpus = np.concatenate(
        [np.pad(sources.matcher.embed(np.array(document)), ((0, 1), (0, 0))) for document in CORPUS]
    )
    queries = sources.matcher.embed(TEXT)
    near = sources.fuzzy_index.search(queries, 10, 1000)
    exact = queries @ corpus.T
    assert np.abs(np.take_along_axis(exact, near.positions - 1, axis=1) - near.similarity).max() < 0.08
    assert np.mean([best + 1 in found for best, found in zip(exact.argmax(axis=1), near.positions, strict=True)]) > 0.95
    everything = sources.fuzzy_index.search(queries[:1], 5000, 1000)
    assert np.isfinite(everything.similarity).sum() == sum(map(len, CORPUS))


@pytest.mark.parametrize("classic", [False, True])
def test_gim_the_mixture_and_the_model_equal_their_definitions(sources, tiny_model, classic):
    from transformers import AutoModelForCausalLM

    sources = replace(sources, gate=default_gate(classic))
    batch = batch_of(sources, TEXT)
    variants = sources.variants(list(METHODS), [3], ablate=True) + sources.variants(["gim"], [3], True, gated=True)
    made = predict(sources, batch, TUNING, variants)

    @cache
    def gated(*families):
        (block,) = evidence.gather(sources, batch, TUNING, sources.gate.source_names(families), records=True)
        return sources.gate.mix(block, sources.unigram)

    def mixed(row, each, families, without=None):
        mixture = gated(*(family for family in families if family != without))
        total = np.zeros(300)
        for source, weight in zip(mixture.sources, mixture.weights[row], strict=True):
            assert weight == 0 or source.family in {None, *families} - {without or ""}
            total += weight * each[source.name]
        for token, emphasis in zip(mixture.candidates[row], mixture.emphases[row], strict=True):
            total[token] *= emphasis if token >= 0 else 1
        return total

    model = (
        AutoModelForCausalLM.from_pretrained(tiny_model)(torch.from_numpy(TEXT)[None])
        .logits[0]
        .softmax(-1)
        .detach()
        .numpy()
    )
    unigram = dense(Counter(token for document in CORPUS for token in [*document, END]) + Counter(range(300)))
    for row, at in enumerate(batch.positions):
        each = {name: dense(direct(sources, NAMED[name], TEXT[:at])) for name in MATCHING} | {"unigram": unigram}
        lengths = {"context": oracles.exact(TEXT[:at])[0], "corpus": oracles.infinigram(CORPUS, TEXT[:at].tolist())[0]}
        for variant in variants:
            if variant.method == "gim":
                name = max((name for name in lengths if name != variant.without), key=lengths.get)
                if lengths[name] < 3 and at > 1 and variant.without != "fuzzy":
                    likelihood = mixed(row, each, FAMILIES[:3], variant.without)
                    if not variant.gated or likelihood[each["fuzzy"].argmax()] >= likelihood[each[name].argmax()]:
                        name = "fuzzy"
                assert SOURCE_NAMES[made[variant].source[row]] == name
                expected = each[name]
            elif variant.method == "mixture":
                expected = mixed(row, each, FAMILIES, variant.without)
            elif variant.method.startswith("llm"):
                corpus = mixed(row, each, ("corpus", "corpus-fuzzy"))
                expected = model[at - 1] if variant.method == "llm" else 0.7 * model[at - 1] + 0.3 * corpus
            else:
                continue
            found = made[variant][row : row + 1]
            assert expected.sum() == pytest.approx(1, abs=1e-3)
            assert (found.probability[0], expected[found.predicted[0]]) == pytest.approx(
                (expected.max(),) * 2, abs=2e-3
            )
            assert found.target_probability[0] == pytest.approx(expected[TEXT[at]], abs=2e-3)
            assert found.target_probability[0] > 0 or not METHODS[variant.method].full_support
    assert made[Variant("gim", 3)].source.tolist() != made[Variant("gim", 3, gated=True)].source.tolist()


@pytest.mark.parametrize("cut", [1, 2, 17, 40])
def test_no_prediction_changes_when_later_tokens_do(sources, cut):
    variants = [*sources.variants(list(METHODS), [3], ablate=True), Variant("gim", 3, gated=True)]
    other = np.concatenate([TEXT[:cut], np.random.default_rng(cut).choice([0, 1, 2, 4, 250], len(TEXT) - cut)])
    before, after = (predict(sources, batch_of(sources, text), TUNING, variants) for text in (TEXT, other))
    for variant in variants:
        for column in ("predicted", "probability", "match_length", "source", "evidence"):
            assert getattr(before[variant], column)[:cut] == pytest.approx(
                getattr(after[variant], column)[:cut], abs=1e-6
            )
        assert before[variant].predicted.tolist() != after[variant].predicted.tolist()


def test_a_fuzzy_search_that_finds_nothing_falls_back_to_the_context(sources):
    empty = replace(sources.fuzzy_index.manifest.parts[0], summary=sources.fuzzy_index.manifest.parts[1].summary)
    nothing = fuzzy_index.FuzzyIndex(replace(sources.fuzzy_index.manifest, parts=[empty, empty]), sources.index)
    made = predict(replace(sources, fuzzy_index=nothing), batch_of(sources, TEXT), TUNING, [Variant("corpus-fuzzy")])
    assert made[Variant("corpus-fuzzy")].predicted.tolist() == made[Variant("exact")].predicted.tolist()


def test_the_default_gate_is_blind_to_the_scale_of_a_matchers_cosines(sources):
    def target_probabilities(scale):
        """Adding one direction to every vector turns each cosine c into 1 - scale * (1 - c)."""
        vectors = sources.matcher.embed(TEXT[:-1])
        vectors = np.column_stack([vectors * scale**0.5, np.full(len(vectors), (1 - scale) ** 0.5, np.float32)])
        tuning = replace(TUNING, temperature=TUNING.temperature * scale)
        batch = Batch([Window(0, 0, 10, len(TEXT))], [TEXT], lambda _: vectors)
        made = predict(replace(sources, fuzzy_index=None), batch, tuning, [Variant("mixture")])
        return made[Variant("mixture")].target_probability

    assert target_probabilities(0.5) == pytest.approx(target_probabilities(1), abs=0.02)


def test_a_fuzzy_indexs_light_matcher_serves_the_mixture_in_the_context_too(sources, tmp_path):
    index = sources.index
    artifacts = Workspace.at(tmp_path).artifacts(FUZZY_INDEX)

    def run(key, work, *arguments):
        attempt = artifacts.parts("test").attempt(key)
        return attempt.commit(work(*arguments, attempt))

    training = LightTraining(index.units, index.tokenizer.identity, 1, 0)
    training.step()
    weights = run("w", training.finish)
    light = LightMatcher.of(weights, index.tokenizer.identity)
    centroids = run("c", light_parts.train_centroids, light, index.units, 2, 0)
    part = run("p", light_parts.write_part, light, centroids, index.units[0], 1, slice(None))
    fuzzy = fuzzy_index.FuzzyIndex(artifacts.publish("test", [weights, centroids, part], {}), index)
    unmatched = Sources(index.tokenizer, default_gate(), index, fuzzy_index=fuzzy)
    assert "fuzzy" not in replace(unmatched, gate=default_gate(classic=True)).families

    batch = Batch([Window(0, 0, 1, len(TEXT))], [TEXT], None)
    embedded = light.embed(TEXT, np.arange(len(TEXT) - 1))
    variants = unmatched.variants(["gim", "mixture"], [3], ablate=False, gated=True)
    made = predict(unmatched, batch, TUNING, variants)
    as_matcher = replace(unmatched, matcher=sources.matcher), replace(batch, vectors=lambda _: embedded)
    gim, mixture = variants
    expected = predict(*as_matcher, TUNING, [mixture])[mixture]
    assert made[mixture].target_probability == pytest.approx(expected.target_probability)
    assert {SOURCE_NAMES[number] for number in made[gim].source} == {"corpus", "context"}

    found = explain_next_token(unmatched, TUNING, spell(TEXT[:-1]), mixture, top=300, spans=1)
    assert found.probability == pytest.approx(made[mixture].probability[-1], abs=1e-4)
    parts = [part for candidate in found.candidates for part in candidate.contributions if part.source == "fuzzy"]
    assert max(part.spans[0].similarity for part in parts) == pytest.approx(max(embedded[:-1] @ embedded[-1]))


def test_the_gate_never_sees_which_tokens_matched(sources):
    alone = replace(sources, index=None, matcher=None, fuzzy_index=None, llm=None)
    text = np.array([5, 6, 7, 5, 6, 8, 5, 6, 7, 5, 9, 5, 6])
    first, second = (
        predict(alone, Batch([Window(0, 0, 1, 13)], [text + shift], None), TUNING, [Variant("mixture")])
        for shift in (0, 100)
    )
    assert (
        first[Variant("mixture")].target_probability.tolist() == second[Variant("mixture")].target_probability.tolist()
    )


@pytest.mark.parametrize("method", ["infinigram", "exact", "fuzzy", "corpus-fuzzy", "gim", "mixture"])
@pytest.mark.parametrize("length", [1, 30, len(TEXT) - 1])
def test_an_explanation_adds_up_and_agrees_with_evaluation(sources, method, length):
    text = spell(TEXT[:length])
    (variant,) = sources.variants([method], [3], ablate=False, gated=True)
    found = explain_next_token(sources, TUNING, text, variant, top=300, spans=2)
    scored = predict(sources, batch_of(sources, TEXT[: length + 1]), TUNING, [variant])[variant]
    assert (found.predicted, found.source) == (scored.predicted[-1], SOURCE_NAMES[scored.source[-1]])
    assert found.probability == pytest.approx(scored.probability[-1], abs=1e-4)

    weights = {item.source: item.weight for item in found.sources}
    assert sum(weights.values()) == pytest.approx(1) == sum(candidate.probability for candidate in found.candidates)
    for candidate in found.candidates:
        assert sum(part.probability for part in candidate.contributions) == pytest.approx(candidate.probability)
        for part in candidate.contributions:
            assert part.probability == pytest.approx(weights[part.source] * part.share)
            assert bool(part.spans) == (part.source != "unigram")
            for span in part.spans:
                document = text if span.document == "(context)" else spell(CORPUS[int(span.document[1:])])
                assert document[span.char_start : span.char_end] == span.match + span.continuation
                assert span.continuation == ("" if candidate.token == END else f"w{candidate.token}")


def test_the_spans_of_a_source_that_goes_by_likeness_are_its_heaviest():
    alone = Sources(load_tokenizer(GPT2), default_gate())
    found = explain_next_token(alone, TUNING, "a b c d, then a b x d, then q d, then a b y", Variant("mixture"), 50, 3)
    (candidate,) = (candidate for candidate in found.candidates if candidate.text == " d")
    spans = {part.source: [span.position for span in part.spans] for part in candidate.contributions}
    assert (spans["context-recent"], spans["context-skip"][0]) == ([13, 9, 3], 9)


def test_hovering_over_a_candidate_lights_up_its_evidence(tmp_path):
    text = "I like <b>cats</b><script>document.title = 'ran'</script>. I like dogs. I like dogs. I like"
    alone = Sources(load_tokenizer(GPT2), default_gate())
    (tmp_path / "page.html").write_text(explain_next_token(alone, TUNING, text, Variant("mixture"), 3, 3).as_html())
    with browser_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        assert (page.locator("#text").text_content(), page.title()) == (text, 'Spanwise: why " dogs"')
        expect(page.locator("#text .lit-next")).to_have_text([" dogs", " dogs"])
        page.get_by_role("button", name='" <"').hover()
        expect(page.locator("#text .lit-next")).to_have_text([" <"])
        expect(page.locator("table.evidence:visible .lit-next").first).to_have_text(" <")
        assert requests == [(tmp_path / "page.html").as_uri()]


def test_typos_hit_the_stated_share_of_words_and_nothing_else():
    document = Document("d", "d", {"text": "letters, 1234 of " * 2000}, None)
    words = Counter(with_typos(0.25, 0, document).text.split())
    assert (words["1234"], words["of"]) == (2000, 2000)
    assert 1440 < words["letters,"] < 1560
    assert with_typos(0.25, 0, document) == with_typos(0.25, 0, document) != with_typos(0.25, 1, document)
