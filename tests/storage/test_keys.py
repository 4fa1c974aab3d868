import hashlib
from dataclasses import dataclass

import pytest

from spanwise.storage.keys import Algorithm, content_key, keyed, unit_key

FIRST = Algorithm("sorting", 1)


@keyed("size seed")
@dataclass
class Released:
    size: int
    seed: int


@keyed("size=length seed", added="stable", ignored="note")
@dataclass
class Later:
    seed: int
    length: int
    stable: bool = False
    note: str = ""


def test_a_key_is_the_start_of_the_checksum_of_plain_json():
    assert unit_key(FIRST, Released(3, 0), "a") == hashlib.sha256(b'[1, {"seed": 0, "size": 3}, "a"]').hexdigest()[:24]


def test_renaming_reordering_and_adding_fields_keep_a_key():
    assert unit_key(Algorithm("ordering", 1), Later(0, 3, note="new")) == unit_key(FIRST, Released(3, 0))


def test_every_declared_value_and_the_version_change_a_key():
    records = [Later(0, 3), Later(1, 3), Later(0, 4), Later(0, 3, stable=True)]
    algorithms = [Algorithm("sorting", version) for version in range(3)]
    assert len({unit_key(algorithm, record) for algorithm in algorithms for record in records}) == 12
    assert len({unit_key((algorithm, records[0])) for algorithm in algorithms}) == 3


def test_version_0_gives_the_key_that_had_no_version():
    assert unit_key(Algorithm("sorting", 0), "a", 2) == content_key("a", 2)


def test_a_key_needs_its_algorithm_and_declared_fields():
    @dataclass
    class Undeclared:
        size: int
        seed: int

    with pytest.raises(TypeError, match="needs its Algorithm"):
        unit_key(1, "a")
    with pytest.raises(TypeError, match="Undeclared cannot be part of a key"):
        unit_key(FIRST, Undeclared(3, 0))
    with pytest.raises(TypeError, match=r"differ in \['seed'\]"):
        keyed("size")(Undeclared)
