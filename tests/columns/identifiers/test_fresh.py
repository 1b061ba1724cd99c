import ipaddress
import os
import re
import subprocess
import sys
import uuid
from collections import Counter
from typing import get_args

import numpy as np
import pyarrow as pa
import pytest

from arfsynth import ModelError
from arfsynth.columns.identifiers import KINDS, Identifier
from arfsynth.columns.identifiers.identifier import ThingKind
from arfsynth.columns.identifiers.templates import OneOf, Template, Word, allocate, permute

TEXT = pa.string()
TEXT_KINDS = [kind for kind in KINDS if kind not in ("json", "blob")]
RNG = np.random.default_rng(0)


def fresh(identifier, count=500, type=TEXT, key=1, locale="en_US"):
    values = identifier.fresh(np.arange(count), type, key=key, locale=locale)
    assert (values.type, values.null_count) == (type, 0)
    return values.to_pylist()


def spelled(layout, count=200):
    return list({re.sub("#", lambda _: str(RNG.integers(10)), layout) for _ in range(count)})


@pytest.mark.parametrize("size", [1, 2, 3, 17, 1000, 4097])
def test_a_permutation_hits_every_number_once(size):
    assert sorted(permute(np.arange(size, dtype=np.uint64), size, key=5)) == list(range(size))


def test_dealing_follows_the_weights_and_fills_every_pile():
    chosen, ranks = allocate(np.arange(1057, dtype=np.uint64), [3, 1, 0], [50, 1000, 7], key=5)
    assert Counter(chosen[:40]) == {0: 30, 1: 10}
    assert set(chosen[-7:]) == {2}
    assert [sorted(ranks[chosen == pile]) for pile in range(3)] == [
        list(range(size)) for size in (50, 1000, 7)
    ]


@pytest.mark.parametrize("repeats", [1, 2])
@pytest.mark.parametrize("kind", TEXT_KINDS)
def test_values_depend_only_on_key_and_row(identify, kind, repeats):
    identifier = identify("x", (spelled("AB-####-####") + spelled("#### ####")) * repeats, override=kind)
    whole = fresh(identifier, 3000)
    rows = RNG.permutation(3000)[:100]
    assert identifier.fresh(rows, TEXT, key=1, locale="en_US").to_pylist() == [whole[row] for row in rows]
    assert fresh(identifier, 0) == []
    assert (fresh(identifier, 50, key=2) == whole[:50]) == (kind == "row_number")
    assert identifier.unique == ((repeats == 1 and kind not in get_args(ThingKind)) or kind == "row_number")
    assert not identifier.unique or len(set(whole)) == 3000


@pytest.mark.parametrize("kind", TEXT_KINDS)
@pytest.mark.parametrize("values", [[], ["x"], ["Zoë Ünal", "李 四"]])
def test_any_kind_can_be_forced_on_any_text(identify, kind, values):
    made = fresh(identify("x", values, TEXT, override=kind), 20)
    assert all(made)
    assert len(set(made)) > 5


@pytest.mark.parametrize(
    ("header", "values", "pattern"),
    [
        ("id", [f"CUST-{n:05}" for n in range(300)], r"CUST-\d{5}"),
        ("id", [f"user_{n}" for n in range(7, 13)], r"user_\d+"),
        ("id", [f"CUST-{n}" for n in range(1, 300)], r"CUST-\d{1,3}"),
        ("id", spelled("INV/2024/####") + spelled("CRN/2024/####"), r"(INV|CRN)/2024/\d{4}"),
        ("id", [RNG.bytes(8).hex().upper() for _ in range(99)], "[0-9A-F]{16}"),
        ("account", spelled("0#######"), r"0\d{7}"),
        (
            "phone",
            spelled("+49 1## #######") + spelled("(0##) ###-####"),
            r"\+49 \d{3} \d{7}|\(0\d\d\) \d{3}-\d{4}",
        ),
        ("phone", spelled("+1##########"), r"\+1\d{10}"),
        ("email", spelled("JO_DOE###@CORP.COM"), r"[A-Z]+_[A-Z]+\d+@EXAMPLE\.(COM|NET|ORG)"),
        ("patient_name", ["DOE, JANE", "ROE, RICHARD"], "[A-Z]+, [A-Z]+"),
        ("street", spelled("Hauptstraße ##"), r"\D+ \d+"),
    ],
)
def test_the_format_is_kept(identify, header, values, pattern):
    made = fresh(identify(header, values), 90)
    assert [value for value in made if not re.fullmatch(pattern, value)] == []


@pytest.mark.parametrize("type", [TEXT, pa.int64()])
def test_cards_pass_luhn(identify, type):
    cards = spelled("4### #### #### ####") if type == TEXT else list(map(int, spelled("4" + "#" * 15)))
    for card in fresh(identify("card", cards), type=type):
        digits = str(card).replace(" ", "")
        assert (len(str(card)), digits[0]) == (len(str(cards[0])), "4")
        assert (
            sum(sum(divmod(int(digit) * (2 - place % 2), 10)) for place, digit in enumerate(digits)) % 10 == 0
        )


def test_ibans_pass_mod_97(fake, identify):
    real = fake("iban", 50, "de_DE") + [
        " ".join(re.findall(".{1,4}", iban)) for iban in fake("iban", 50, "en_GB")
    ]
    made = fresh(identify("col1", real))
    assert {(iban[:2], len(iban)) for iban in made} == {("DE", 22), ("GB", 27)}
    for iban in made:
        assert (
            int("".join(str(int(symbol, 36)) for symbol in (iban[4:] + iban[:4]).replace(" ", ""))) % 97 == 1
        )


def test_uuids_and_addresses_are_valid(fake, identify):
    assert {uuid.UUID(value).version for value in fresh(identify("x", fake("uuid4")))} == {4}
    addresses = list(map(ipaddress.ip_address, fresh(identify("x", fake("ipv4", 50) + fake("ipv6", 50)))))
    assert {address.version for address in addresses} == {4, 6}
    assert not any(address.is_global for address in addresses)


def test_capacity_is_every_value_of_the_format(identify):
    identifier = identify("id", [f"A{n:03}" for n in range(0, 900, 7)])
    assert identifier.capacity("en_US") == 1000
    assert sorted(fresh(identifier, 1000)) == [f"A{n:03}" for n in range(1000)]
    with pytest.raises(ValueError, match="past the 1000 values"):
        fresh(identifier, 1001)
    assert identify("user_id", ["A001", "A002"] * 2).capacity("en_US") is None


def test_integer_keys_fill_their_type_and_no_more(identify):
    identifier = identify("id", range(5, 120, 3), pa.int8())
    assert sorted(fresh(identifier, identifier.capacity("en_US"), pa.int8())) == list(range(1, 128))


def test_row_numbers_count_up(identify):
    assert fresh(identify("", range(40)), 99, pa.int64()) == list(range(99))
    assert fresh(identify("", range(1, 40)), 99, pa.int64()) == list(range(1, 100))


@pytest.mark.parametrize(
    ("type", "convert"),
    [
        (pa.uint64(), int),
        (pa.float64(), float),
        (pa.decimal128(9, 0), int),
        (pa.large_string(), str),
        (pa.dictionary(pa.int32(), TEXT), str),
        (pa.binary(16), lambda number: number.to_bytes(16)),
        (pa.uuid(), lambda number: number.to_bytes(16)),
    ],
)
def test_storage_types(identify, type, convert):
    identifier = identify("id", list(map(convert, range(10_000, 90_000, 700))), type)
    assert len(set(fresh(identifier, 500, type))) == 500


def test_the_format_holds_nothing_of_any_one_value(fake, identify):
    for kind in [*TEXT_KINDS, "json"]:
        for provider in ("email", "name", "iban", "phone_number", "sentence"):
            values = [*fake(provider, 40), *["zqcanary.77123@zqcorp.io"] * 30]
            kept = repr(identify("x", values, override=kind))
            assert not any(value in kept for value in [*values, "zq", "77123"])


def test_the_range_of_a_key_cannot_be_told(identify):
    for spell in (int, "K-{}".format):
        first, second = (
            identify("id", list(map(spell, range(low, low + 500)))) for low in (4_711_000, 8_150_200)
        )
        assert first == second


def test_processes_agree_on_a_locale_whose_names_come_from_sets():
    script = "from arfsynth.columns.identifiers.templates import words\n"
    script += "print(ascii(words('street_name', 'it_IT') + words('city', 'it_IT')))"
    runs = [
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    assert runs[0] == runs[1]


def test_the_locale_chooses_the_names(fake, identify):
    assert all(
        re.fullmatch("[А-яЁё]+", name)
        for name in fresh(identify("surname", fake("last_name")), locale="ru_RU")
    )
    assert all(map(str.isascii, fresh(identify("email", fake("email")), locale="ru_RU")))


@pytest.mark.parametrize(
    "build",
    [
        lambda: OneOf("aa"),
        lambda: Template(("x",) * 1000),
        lambda: Template(("x",), weight=10**9),
        lambda: Template((Word("word"),), check="luhn"),
        lambda: Identifier("key", "", True, ()),
    ],
)
def test_unsound_formats_are_refused(build):
    with pytest.raises(ValueError, match=r"alphabet|template"):
        build()


def test_a_format_that_does_not_fit_its_type_is_a_damaged_model():
    with pytest.raises(ModelError, match="does not fit"):
        fresh(Identifier("key", "", False, (Template(("x",)),)), type=pa.int64())
