"""Every source and method against a direct computation."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from spanwise.storage.readers.corpus.documents import Document
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.matcher import faiss_parts, fuzzy_index, vectors
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.predict import evidence
from spanwise.tasks.gim.predict.batch import Batch
from spanwise.tasks.gim.predict.catalogue import FAMILIES, METHODS, SOURCES, Tuning, Variant
from spanwise.tasks.gim.predict.explanation import explain_next_token
from spanwise.tasks.gim.predict.gate import Statistics, default_gate
from spanwise.tasks.gim.predict.methods import SOURCE_NAMES, predict
from spanwise.tasks.gim.predict.page import explanation_page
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


def direct(sources, source, context):
    """Return a source's weights by token, from its definition."""
    context = context.tolist()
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
    for block in evidence.gather(sources, batch_of(sources, TEXT), TUNING, FAMILIES):
        for source in SOURCES[:-1]:
            findings = block.findings[source.name]
            expected = [dense(direct(sources, source, TEXT[:at])) for at in block.positions]
            assert findings.share(np.tile(np.arange(300), (len(expected), 1))) == pytest.approx(
                np.array(expected), abs=2e-3
            )
            text = np.concatenate([shard.tokens for shard in sources.index.shards]) if source.in_corpus else TEXT
            tops = findings.top()
            assert text[findings.place(tops)[tops >= 0]].tolist() == tops[tops >= 0].tolist()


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


def test_gim_the_mixture_and_the_model_equal_their_definitions(sources, tiny_model):
    from transformers import AutoModelForCausalLM

    batch = batch_of(sources, TEXT)
    variants = sources.variants(list(METHODS), [3], ablate=True)
    made = predict(sources, batch, TUNING, variants)
    (block,) = evidence.gather(sources, batch, TUNING, FAMILIES)
    statistics = Statistics.of(block.findings, len(batch))
    model = (
        AutoModelForCausalLM.from_pretrained(tiny_model)(torch.from_numpy(TEXT)[None])
        .logits[0]
        .softmax(-1)
        .detach()
        .numpy()
    )
    unigram = dense(Counter(token for document in CORPUS for token in [*document, END]) + Counter(range(300)))
    for row, at in enumerate(batch.positions):
        each = np.array([*(dense(direct(sources, source, TEXT[:at])) for source in SOURCES[:-1]), unigram])
        lengths = {"context": oracles.exact(TEXT[:at])[0], "corpus": oracles.infinigram(CORPUS, TEXT[:at].tolist())[0]}
        for variant in variants:
            if variant.method == "gim":
                name = max((name for name in lengths if name != variant.without), key=lengths.get)
                name = "fuzzy" if lengths[name] < 3 and at > 1 and variant.without != "fuzzy" else name
                assert SOURCE_NAMES[made[variant].source[row]] == name
                expected = each[SOURCE_NAMES.index(name)]
            elif variant.method == "mixture":
                weights = sources.gate.weights(statistics, {*FAMILIES} - {variant.without})[row]
                assert all(
                    weight == 0
                    for weight, source in zip(weights, SOURCES, strict=True)
                    if source.family == (variant.without or "")
                )
                expected = weights @ each
            elif variant.method.startswith("llm"):
                corpus = sources.gate.weights(statistics, ("corpus", "corpus-fuzzy"))[row] @ each
                expected = model[at - 1] if variant.method == "llm" else 0.7 * model[at - 1] + 0.3 * corpus
            else:
                continue
            found = made[variant][row : row + 1]
            assert expected.sum() == pytest.approx(1, abs=1e-5)
            assert (found.probability[0], expected[found.predicted[0]]) == pytest.approx(
                (expected.max(),) * 2, abs=2e-3
            )
            assert found.target_probability[0] == pytest.approx(expected[TEXT[at]], abs=2e-3)
            assert found.target_probability[0] > 0 or not METHODS[variant.method].full_support


@pytest.mark.parametrize("cut", [1, 2, 17, 40])
def test_no_prediction_changes_when_later_tokens_do(sources, cut):
    variants = sources.variants(list(METHODS), [3], ablate=True)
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
    found = explain_next_token(sources, TUNING, text, method, threshold=3, top=300, spans=2)
    (variant,) = sources.variants([method], [3], ablate=False)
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


def test_hovering_over_a_candidate_lights_up_its_evidence(tmp_path):
    text = "I like <b>cats</b><script>document.title = 'ran'</script>. I like dogs. I like dogs. I like"
    alone = Sources(load_tokenizer(GPT2), default_gate())
    (tmp_path / "page.html").write_text(explanation_page(explain_next_token(alone, TUNING, text, "mixture", 3, 3, 3)))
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
