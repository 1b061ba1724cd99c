"""Leaks that move no average, or that hide behind another spelling, get no all-clear."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

from arfsynth import evaluate
from arfsynth.evaluation.findings import reasons
from arfsynth.evaluation.result import conclusion

pytestmark = pytest.mark.usefixtures("fewest_trees")


def measures(seed, rows=1000):
    return pd.DataFrame(np.random.default_rng(seed).lognormal(size=(rows, 6)).round(3), columns=[*"abcdef"])


def mixed(leaked, fresh):
    return pd.concat([leaked, fresh[len(leaked) :]], ignore_index=True)


@pytest.mark.parametrize("jitter", [1, 1.002])
def test_copies_of_a_dozen_outliers_are_flagged(jitter):
    real = measures(0)
    synthetic = mixed(real.nlargest(12, "a") * jitter, measures(1))
    found = evaluate(real, synthetic, measures(2, 300), fail_if=["flags > 0"], jobs=1)
    assert list(found.flags) == ["near_copies"]
    assert "far closer to one training row" in found.flags["near_copies"]
    assert found.checks[0].failed


def test_copies_in_capitals_are_copies_and_still_unfaithful():
    real, holdout = (measures(seed, 300).map(lambda x: "large" if x > 1 else "small") for seed in (0, 2))
    found = evaluate(real, real.map(lambda cell: f"{cell.upper()} "), holdout, jobs=1)
    assert found.metrics["copies"].value == 100
    assert "shape" in found.flags


def with_column(name, spell, seed):
    numbers = np.random.default_rng(seed).choice(10**9, 1000, replace=False)
    return measures(seed)[["a", "b"]].assign(**{name: [spell(f"{n:09}") for n in numbers]})


@pytest.mark.parametrize(
    ("name", "spell", "respell", "count"),
    [
        ("email", "ann{}@mail.com".format, str, 1),
        ("email", "ann{}@example.org".format, str.upper, 200),
        ("iban", "DE44500105175{}".format, str, 1),
        ("phone", lambda n: f"(0{n[:3]}) {n[3:6]}-{n[6:]}", lambda cell: cell.replace("-", " "), 7),
    ],
)
def test_real_identifiers_are_flagged_however_few_or_respelled(name, spell, respell, count):
    real, fresh = (with_column(name, spell, seed) for seed in (0, 1))
    assert not evaluate(real, fresh, jobs=1).identifiers[0].flagged
    leaky = fresh.assign(**{name: mixed(real[name][:count].map(respell), fresh[name])})
    [found] = evaluate(real, leaky, jobs=1).identifiers
    assert (found.count, found.flagged) == (count, True)


def test_real_names_are_flagged_though_each_part_is_common():
    def named(seed):
        first, last = np.random.default_rng(seed).choice([*"abcdefghij"], (2, 1000, 2))
        names = {
            "first_name": ["Ann" + "".join(n) for n in first],
            "last_name": ["Mc" + "".join(n) for n in last],
        }
        return measures(seed)[["a", "b"]].assign(**names)

    real, fresh, holdout = map(named, range(3))
    assert not evaluate(real, fresh, holdout, jobs=1).flags
    leaky = fresh.assign(**mixed(real[:400], fresh)[["first_name", "last_name"]])
    assert list(evaluate(real, leaky, holdout, jobs=1).flags) == ["identifiers"]


def test_jittered_rows_of_a_child_table_are_flagged_under_other_parents():
    def clinic(seed):
        people = measures(seed, 300)[["a", "b"]].assign(id=range(300))
        owners = np.random.default_rng(seed).choice(300, 100)
        return {"people": people, "labs": measures(seed + 10, 100).assign(person_id=owners)}

    keys = {"people": {"key": "id"}, "labs": {"references": {"person_id": "people"}}}
    real, fresh = clinic(0), clinic(1)
    assert not evaluate(real, fresh, tables=keys, jobs=1).flags
    labs = (real["labs"] * 1.002).assign(person_id=fresh["labs"]["person_id"])
    assert "labs: " in evaluate(real, fresh | {"labs": labs}, tables=keys, jobs=1).flags["near_copies"]


def test_copied_baskets_are_flagged_though_each_line_is_common():
    def shop(seed):
        rng = np.random.default_rng(seed)
        lines = {
            "order_id": rng.integers(300, size=900),
            "product": rng.choice([*"abcdefghijklmnopqrst"], 900),
        }
        return {"orders": measures(seed, 300).assign(id=range(300)), "lines": pd.DataFrame(lines)}

    keys = {"orders": {"key": "id"}, "lines": {"references": {"order_id": "orders"}}}
    real, fresh = shop(0), shop(1)
    assert not evaluate(real, fresh, tables=keys, jobs=1).flags
    lines = real["lines"].assign(order_id=299 - real["lines"]["order_id"])[::-1]
    found = evaluate(real, fresh | {"lines": lines}, tables=keys, fail_if=["copies > 5"], jobs=1)
    assert "lines: 100.0 %" in found.flags["copies"]
    assert found.checks[0].failed


def test_a_column_that_was_not_searched_gets_no_all_clear():
    real = measures(0)
    with pytest.warns(match="only the synthetic table"):
        found = evaluate(real, measures(1).assign(old_a=real["a"]), measures(2), fail_if=["flags > 0"])
    status, _, grounds = conclusion(found)
    assert status == "flagged" and found.checks[0].failed and not found.flags
    assert "old_a" in grounds[-1]


def test_a_table_that_was_not_searched_gets_no_all_clear():
    real, fresh, holdout = ({"people": measures(seed, 300).assign(id=range(300))} for seed in range(3))
    fresh = {"people": fresh["people"].assign(old_a=real["people"]["a"]), "backup": real["people"]}
    status, _, grounds = conclusion(evaluate(real, fresh, holdout, tables={"people": {"key": "id"}}, jobs=1))
    assert status == "unknown"
    assert "backup" in grounds[-1] and "people.old_a" in grounds[-1]


def test_copies_are_copies_whatever_their_accents_and_blanks():
    levels = np.random.default_rng(0).choice(["Orléans", "Malmö", ""], (300, 6))
    real = pd.DataFrame(levels, columns=[*"abcdef"])
    respelled = real.map(lambda cell: unicodedata.normalize("NFD", cell) or None)
    assert evaluate(real, respelled, jobs=1).metrics["copies"].value == 100


def wide(seed, rows):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 16)).round(3)).add_prefix("x")


@pytest.mark.parametrize("factors", [1, 1.001, [np.nan, *[1] * 15]])
def test_one_copy_of_a_wide_row_is_flagged_without_a_holdout(factors):
    real, fresh = pd.concat([wide(0, 500), wide(0, 3)]), wide(1, 500)  # Real duplicates are no excuse.
    assert not evaluate(real, fresh, jobs=1).flags
    found = evaluate(real, mixed(real[9:10] * factors, fresh), jobs=1)
    assert "in 1 of 500 cases" in found.flags["near_copies"]


def test_an_exact_copy_is_found_beyond_the_rows_that_are_searched(monkeypatch):
    monkeypatch.setattr("arfsynth.evaluation.neighbours._PROBES", (30, 30))
    real = wide(0, 900)
    assert "near_copies" in evaluate(real, mixed(real[:1], wide(1, 900)), jobs=1).flags


def test_a_series_is_no_copy_for_having_the_same_days():
    def sales(seed):
        days = pd.Series(pd.date_range("2020-01-01", periods=1000))
        sold = np.random.default_rng(seed).integers(60, size=1000)
        return pd.DataFrame({"day": days, "weekday": days.dt.day_name(), "sold": sold})

    real, is_held = sales(0), np.random.default_rng(2).random(1000) < 0.2
    assert not reasons(evaluate(real[~is_held], sales(1), real[is_held], jobs=1), "Privacy")


def test_a_series_is_a_copy_on_other_days_in_other_units_and_with_noise():
    def meter(seed):
        rng, days = np.random.default_rng(seed), pd.date_range("2020-01-01", periods=600)
        used = 100 + 40 * (days.day_of_week > 4) + np.arange(600) / 10 + rng.normal(0, 5, 600)
        return pd.DataFrame({"day": days, "of_month": days.day, "kwh": used.round(2)})

    real, noise = meter(0), np.random.default_rng(2).normal(0, 0.5, 600)
    leaky = real.assign(day=real["day"] + pd.Timedelta(days=30), kwh=3.6 * (real["kwh"] + noise))[20:]
    assert "near_copies" in evaluate(real, leaky, jobs=1).flags
    honest = evaluate(real, meter(1), jobs=1)
    assert not reasons(honest, "Privacy") and "not as people" in honest.cautions[0]


def test_small_counts_of_a_panel_equal_the_real_days_by_chance():
    def sales(seed):
        day, store = np.divmod(np.arange(1200), 4)
        sold = np.random.default_rng(seed).poisson(3 * 10**store)
        return pd.DataFrame({"day": pd.to_datetime(19_000 + day, unit="D"), "store": store, "sold": sold})

    real, fresh = sales(0), sales(1)
    assert not reasons(evaluate(real, fresh, jobs=1), "Privacy")
    assert "copies" in evaluate(real, mixed(real[:400], fresh), jobs=1).flags


def test_a_long_output_does_not_dilute_its_copies():
    def survey(rows, seed, highest=(70, 100, 60, 8)):
        return pd.DataFrame(np.random.default_rng(seed).integers(highest, size=(rows, 4)), columns=[*"abcd"])

    real, fresh = survey(300, 0), survey(10_000, 1)
    assert "near_copies" in evaluate(real, pd.concat([real[:45], fresh]), jobs=1).flags
    assert not reasons(evaluate(real, fresh, jobs=1), "Privacy")
    assert not reasons(evaluate(survey(300, 0, 12), survey(10_000, 1, 12), jobs=1), "Privacy")


def test_a_table_in_other_units_is_a_copy():
    real = measures(0)
    numbers = real.select_dtypes("number")
    assert "near_copies" in evaluate(real, real.assign(**(100 * numbers + 1e6)), jobs=1).flags
    fresh = measures(1)
    assert (
        "near_copies" not in evaluate(real, fresh.assign(**(100 * fresh[list(numbers)] + 1e6)), jobs=1).flags
    )


def test_rows_of_only_a_place_and_a_date_are_no_copies():
    def sales(seed):
        town, month = np.divmod(np.arange(600), 60)
        table = wide(seed, 600)[["x0", "x1", "x2"]]
        table.loc[(town < 3) & (month < 30)] = np.nan
        return table.assign(town=[f"T{each}" for each in town], month=month)

    assert "copies" not in evaluate(sales(0), sales(1), unit="", jobs=1).flags
    assert "copies" in evaluate(sales(0), sales(0), unit="", jobs=1).flags


def contacts(seed, rows=300):
    """Names come from short lists, so that two tables share many by chance."""
    rng = np.random.default_rng(seed)
    given, family = (rng.choice([a + b for a in "BDGKLMNPRS" for b in ends], rows) for ends in _ENDINGS)
    numbers = rng.choice(10**7, rows, replace=False)
    return measures(seed, rows)[["a", "b"]].assign(
        first_name=given,
        last_name=family,
        email=[f"u{n}@mail.com" for n in numbers],
        phone=[f"(202) {n // 10**4:03}-{n % 10**4:04}" for n in numbers],
    )


_ENDINGS = ("ara", "ené", "ilo", "ona"), ("aston", "ergman", "insky", "orton", "underson", "yles")


@pytest.mark.parametrize(
    ("quote", "count", "kind"),
    [
        ("Write to <{0.email}>.".format, 1, "email"),
        (lambda row: f"rang +1 {row.phone.replace('-', '.')} twice", 5, "phone"),
        ("Seen: {0.last_name}, {0.first_name}".format, 60, "name"),
    ],
)
def test_real_details_are_traced_into_the_text_of_another_table(quote, count, kind):
    def clinic(seed, quoted):
        notes = [*map(quote, quoted.itertuples()), *["Nothing new"] * (300 - len(quoted))]
        visits = measures(seed + 10, 300)[["c"]].assign(person_id=range(300), note=notes)
        return {"people": contacts(seed).assign(id=range(300)), "visits": visits}

    keys = {"people": {"key": "id"}, "visits": {"references": {"person_id": "people"}}}
    real = clinic(0, contacts(0)[:0])
    assert not reasons(evaluate(real, clinic(1, contacts(1)), tables=keys, jobs=1), "Privacy")
    found = evaluate(real, clinic(1, contacts(0)[:count]), tables=keys, fail_if=["identifiers > 0"], jobs=1)
    assert [(each.column, each.kind) for each in found.identifiers if each.flagged] == [("visits.note", kind)]
    assert found.checks[0].failed


def test_an_address_is_traced_though_its_column_is_gone_but_not_for_ending_another():
    real, fresh = (contacts(seed).assign(tag="none") for seed in (0, 1))
    for start, is_real in (("", True), ("ann.", False)):
        leaky = fresh.drop(columns="email").assign(tag=[start + real["email"][0], *fresh["tag"][1:]])
        with pytest.warns(match="only the real table"):
            assert ("identifiers" in evaluate(real, leaky, jobs=1).flags) == is_real


def test_keys_of_a_few_letters_coincide_by_chance():
    codes = [a + b for a in "abcdefghijklmnopqrstuvwxyz" for b in "abcdefghijklmnopqrstuvwxyz"]
    real, fresh = (
        measures(seed, 300).assign(case_id=np.random.default_rng(seed).permutation(codes)[:300])
        for seed in (0, 1)
    )
    assert [(each.by_chance, each.flagged) for each in evaluate(real, fresh).identifiers] == [(True, False)]


@pytest.mark.parametrize(
    ("real", "made", "is_leak"),
    [
        (range(1, 28), range(1, 28), False),
        (range(1, 13), [12, *range(40, 95, 5)], False),
        (range(1003, 9000, 97), range(1003, 9000, 97), True),
    ],
)
def test_the_short_keys_of_a_few_people_coincide_by_chance_unless_they_are_sparse(real, made, is_leak):
    real, made = (
        measures(seed, 5 * len(keys)).assign(subject_id=np.repeat(keys, 5))
        for seed, keys in enumerate((real, made))
    )
    assert ("identifiers" in evaluate(real, made, unit="subject_id", jobs=1).flags) == is_leak


@pytest.mark.parametrize("are_real", [False, True])
def test_real_account_numbers_are_found_among_integer_keys(are_real):
    def bank(seed, seed_of_keys):
        numbers = np.random.default_rng(seed_of_keys).choice(9 * 10**9, 100, replace=False) + 10**9
        accounts = measures(seed, 100)[["a", "b"]].assign(account_number=numbers)
        return {"accounts": accounts, "payments": measures(seed + 9, 300)[["c"]].assign(of=numbers.repeat(3))}

    keys = {"accounts": {"key": "account_number"}, "payments": {"references": {"of": "accounts"}}}
    found = evaluate(bank(0, 0), bank(1, 0 if are_real else 1), tables=keys, jobs=1)
    assert ("identifiers" in found.flags) == are_real


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("email", lambda cells: cells + ".invalid"),
        ("email", lambda cells: "test_" + cells),
        ("email", lambda cells: cells.str.replace("mail.org", "example.com")),
        ("phone", lambda cells: "+1" + cells.str.replace("-", "")),
    ],
)
def test_a_light_mask_hides_no_contact(name, mask):
    def people(seed):
        numbers = np.random.default_rng(seed).integers([200, 200, 1000], [999, 999, 9999], (1000, 3))
        emails = [f"{chr(97 + a % 26)}.lee{chr(97 + b % 26)}{c}@mail.org" for a, b, c in numbers]
        return measures(seed).assign(email=emails, phone=["-".join(map(str, own)) for own in numbers])

    real, fresh = people(0), people(1).replace({"email": {"mail.org": "example.net"}}, regex=True)
    for source, is_leak in ((real, True), (people(2).replace("mail.org", "x.org", regex=True), False)):
        found = evaluate(real, fresh.assign(**{name: mask(source[name])}), jobs=1)
        assert ("identifiers" in found.flags) == is_leak


def test_a_dropped_column_is_still_looked_for():
    real, fresh = contacts(0).assign(tag="none"), contacts(1).assign(tag="none")
    settings = {"columns": {"email": {"drop": True}}, "jobs": 1}
    assert "email" in evaluate(real, fresh.assign(email=real["email"]), **settings).cautions[-1]
    quoting = fresh.drop(columns="email").assign(tag=[real["email"][0], *fresh["tag"][1:]])
    assert "identifiers" in evaluate(real, quoting, **settings).flags
    clean = evaluate(real, fresh.drop(columns="email"), **settings)
    assert "identifiers" not in clean.flags and "email" not in str(clean.cautions)
