import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import gigatoken
import numpy as np
import pytest
import tokenizers

from spanwise import InputError
from spanwise.tasks.models import bulk, hub
from spanwise.tasks.models import tokenizer as module
from spanwise.tasks.models.tokenizer import Tokenizer
from tests.support.corpora import GPT2, SMOL, build_index, load_tokenizer
from tests.support.models import word_tokenizer

T5 = "google-t5/t5-small"
BERT = "google-bert/bert-base-uncased"
AWKWARD = "123 cats 😀 sat; 漢字とかな — naïve e\u0301 \x04 𐍈 ready\r\n\n    indented\ttab  twice"


def long_text(seed):
    parts = [*AWKWARD.split(" "), " the", " cat", "\n\n", "a" * 700, " " * 300, "1234567", "'s"]
    return "".join(random.Random(seed).choices(parts, k=400))


@pytest.mark.parametrize("name", [GPT2, SMOL, T5, BERT])
def test_windows_give_the_ids_of_encoding_at_once(name, monkeypatch):
    from transformers import AutoTokenizer

    monkeypatch.setattr(module, "WINDOW_CHARS", 1000)
    monkeypatch.setattr(module, "OVERLAP_CHARS", 128)
    reference = AutoTokenizer.from_pretrained(name)
    for text in (*map(long_text, range(4)), "a" * 9001, AWKWARD, ""):
        assert load_tokenizer(name).encode(text).ids.tolist() == reference.encode(text, add_special_tokens=False)


@pytest.mark.parametrize(
    ("name", "spelling"), [(GPT2, "<|endoftext|>"), (SMOL, "<|endoftext|>"), (T5, "</s>"), (BERT, "[SEP]")]
)
def test_no_text_produces_the_separator(tmp_path, name, spelling):
    text = f"one {spelling} two{spelling}three"
    index = build_index(tmp_path, [text], name)
    assert index.count([index.end_of_text]) == 1
    assert [hit.text for hit in index.search(text)] == [text]


def test_a_vocabulary_whose_unknown_token_ends_a_text_gets_a_separator_of_its_own(tmp_path):
    tokenizers.Tokenizer(tokenizers.models.WordLevel({"</s>": 0, "a": 1}, unk_token="</s>")).save(
        str(tmp_path / "t.json")
    )
    identity = hub.load_tokenizer(str(tmp_path / "t.json")).identity
    assert (identity.end_of_text, identity.vocabulary) == (2, 3)


@pytest.mark.parametrize("name", [GPT2, SMOL, T5, BERT])
def test_every_hit_slices_back_to_the_source(tmp_path, name):
    texts = [AWKWARD, "7 Cats SAT 😀😀 sat"]
    index = build_index(tmp_path, texts, name)
    assert [index.document(f"d{number}").text for number in range(2)] == texts
    for token in set(index.encode(AWKWARD)):
        for hit in index.search([token], 100, context=3):
            source = texts[int(hit.document[1:])]
            assert source[hit.char_start : hit.char_end] == hit.text != ""
            assert source[: hit.char_start].endswith(hit.before)
            assert source[hit.char_end :].startswith(hit.after)
    assert [hit.text.strip() for hit in index.search(" sat;")] == ["sat;"]


def test_offsets_by_table_equal_the_librarys():
    tokenizer = load_tokenizer(GPT2)
    expected = tokenizer.encode(AWKWARD)
    found = tokenizer.align(AWKWARD, expected.ids)
    assert np.array_equal((found.starts, found.ends), (expected.starts, expected.ends))


@pytest.mark.parametrize(("name", "library"), [(GPT2, "gigatoken"), (SMOL, "tokenizers"), (T5, "tokenizers")])
def test_bulk_encoding_equals_the_librarys(name, library):
    tokenizer = load_tokenizer(name)
    texts = [long_text(7), AWKWARD, "a <|endoftext|> b"]
    encoded, used = bulk.encode_texts(tokenizer, texts)
    assert [ids.tolist() for ids in encoded] == [tokenizer.encode(text).ids.tolist() for text in texts]
    assert used == library


@pytest.mark.parametrize("normaliser", [None, {"type": "NFC"}])
def test_one_rare_character_in_a_long_text_gets_the_ids_that_a_query_has(normaliser):
    gpt2 = load_tokenizer(GPT2)
    tokenizer = Tokenizer(gpt2.identity, json.dumps(json.loads(gpt2.definition) | {"normalizer": normaliser}))
    rare = [" Q\ua7cf's hat", " za\u0898\u0323\u0301 q", " \U000113c2\U000113b8", " é😀"]
    texts = ["plain words " * 2001 + each + " plain words" * 2000 for each in rare]
    encoded, _ = bulk.encode_texts(tokenizer, texts)
    assert [ids.tolist() for ids in encoded] == [tokenizer.encode(text).ids.tolist() for text in texts]


def test_identity_follows_content_and_not_name_or_size(tmp_path):
    first, copy = (load_tokenizer(word_tokenizer(tmp_path / name, 50)) for name in ("a.json", "b.json"))
    other = load_tokenizer(word_tokenizer(tmp_path / "c.json", 50, prefix="x"))
    first.identity.require_same(copy.identity, "the index", "the matcher")
    with pytest.raises(InputError, match=r"a\.json.*c\.json"):
        first.identity.require_same(other.identity, "the index", "the matcher")


def test_a_folder_is_loaded_again_when_its_files_change(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    for size in (20, 20, 30):
        word_tokenizer(tmp_path / "tokenizer.json", size)
        assert hub.load_tokenizer(str(tmp_path)).identity.vocabulary == size


def test_what_is_not_a_tokenizer_is_refused_by_name(tmp_path):
    (tmp_path / "notes.json").write_text("{}")
    for path in (tmp_path / "notes.json", tmp_path, tmp_path / "no" / "such"):
        with pytest.raises(InputError, match="could not be loaded") as error:
            hub.load_tokenizer(str(path))
        assert str(path) in str(error.value)


def test_threads_take_turns_at_the_fast_encoder(monkeypatch):
    inside = threading.Lock()
    encode = gigatoken.Tokenizer.encode

    def slowly(fast, text):
        assert inside.acquire(blocking=False), "Already borrowed"
        time.sleep(0.01)
        inside.release()
        return encode(fast, text)

    monkeypatch.setattr(gigatoken.Tokenizer, "encode", slowly)
    with ThreadPoolExecutor(4) as threads:
        encoded = list(threads.map(bulk.fast_encoder(load_tokenizer(GPT2)), [" the cat"] * 8))
    assert [ids.tolist() for ids in encoded] == [[262, 3797]] * 8
