"""k counts people, even where nobody named a unit, and where a row is about two of them."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from arfsynth import DataError, DataWarning, Synthesizer, inspect, synthesize
from arfsynth.columns.survey import count_by_unit, units_in
from arfsynth.model.arrays import plain_columns
from arfsynth.model.plain import to_plain
from arfsynth.model.suspects import suspects
from arfsynth.model.tables import in_memory
from tests.model import schemas
from tests.pipeline import each_kind, learn, model_of

SPELLINGS = {"email": "u{}@example.org", "patient_id": "P{:06}", "phone": "+44 20 7946 {:04}"}


def one_with_many_rows(identifier):
    rng = np.random.default_rng(0)
    person = np.r_[[0] * 40, 1:400]
    return pd.DataFrame({
        identifier: [SPELLINGS[identifier].format(7 * n + 3) for n in person],
        "salary": np.where(person == 0, 1_234_567, rng.integers(300, 900, len(person)) * 100),
        "illness": np.where(person == 0, "leprosy", rng.choice(["cold", "none"], len(person))),
    })  # fmt: skip


@each_kind
@pytest.mark.parametrize("identifier", SPELLINGS)
def test_rows_that_share_an_identifier_are_one_persons(identifier, leaves):
    made = learn(one_with_many_rows(identifier), leaves=leaves).sample(3000, seed=0)
    assert keeps_the_secret(made)


def test_inspect_counts_people_too_and_no_unit_counts_rows():
    table = one_with_many_rows("email")
    assert "leprosy" not in str(inspect(table).to_dict())
    assert "leprosy" in str(inspect(table, unit="").to_dict())


def test_a_persons_rows_are_found_beyond_the_sample(monkeypatch):
    monkeypatch.setattr("arfsynth.columns.survey._SAMPLE_ROWS", 100)
    table = one_with_many_rows("email")[34:]
    assert learn(table).sample(3000, seed=0)["salary"].max() < 90_000


@pytest.mark.parametrize("roles", [["sender"], ["recipient"], ["sender", "recipient"]])
def test_a_value_of_one_persons_messages_is_rare_in_either_role(roles):
    rng = np.random.default_rng(0)
    messages = pd.DataFrame(rng.integers(1, 200, (1500, 2)), columns=["sender", "recipient"])
    for place, role in enumerate(roles):
        messages.loc[40 * place : 40 * place + 39, role] = 0
    is_theirs = (messages == 0).any(axis=1)
    messages["topic"] = np.where(is_theirs, "leprosy", rng.choice(["work", "home"], 1500))
    messages["amount"] = np.where(is_theirs, rng.integers(10**6, 10**7, 1500), rng.integers(999, size=1500))
    keys = {"users": {"key": "id"}, "messages": {"references": {"sender": "users", "recipient": "users"}}}
    messages["desk"] = messages["topic"].map({"leprosy": "quarantine", "work": "office", "home": "house"})
    model = schemas.learn({"users": pd.DataFrame({"id": range(200)}), "messages": messages}, tables=keys)
    made = model.sample(scale=3, seed=0)["messages"]
    assert made["amount"].max() < 1100 and {"work", "home"} <= set(made["topic"]) - {"leprosy"}
    stored = ascii(to_plain(model_of(model)))
    assert "leprosy" not in stored and "quarantine" not in stored


def test_a_second_role_of_few_people_leaves_common_values_common():
    rng = np.random.default_rng(0)
    emails = np.array([f"u{number}@example.org" for number in range(9)])
    real = pd.DataFrame({"patient_id": np.arange(60).repeat(6), "doctor_email": rng.choice(emails, 360)})
    real["ward"] = rng.choice(["north", "south"], 360)
    assert set(learn(real, unit="patient_id").sample(seed=0)["ward"]) == {"north", "south"}


def test_rows_count_as_different_people_only_if_they_have_nobody_in_common():
    groups = np.array([0, 0, 0, 2, 2, 2, 3, 3])
    people = np.array([[0, 1, 0, 0, 2, 4, 5, 6], [1, 0, 2, 1, 3, 5, 7, 7]])
    assert units_in(groups, people).tolist() == [1, 0, 3, 1]
    assert units_in(groups, people[0]).tolist() == [2, 0, 3, 2]


@pytest.mark.parametrize("seed", range(5))
def test_no_few_people_are_in_all_the_rows_of_an_interval_that_counts_k(seed):
    rng = np.random.default_rng(seed)
    people = rng.integers(9, size=(2, 120)).astype(np.int32)
    values = people[rng.integers(2, size=120), range(120)] * 3 + rng.integers(2, size=120)
    counts = count_by_unit(pa.array(values), people, 3)
    distinct = counts.values.to_numpy()
    assert counts.rows.sum() >= 3
    for low, stop in combinations(range(len(distinct) + 1), 2):
        inside = people[:, (values >= distinct[low]) & (values <= distinct[stop - 1])]
        is_covered = any(np.isin(inside, few).any(axis=0).all() for few in combinations(range(9), 2))
        assert counts.rows[low:stop].sum() < 3 or not is_covered


def keeps_the_secret(made):
    return made["salary"].max() < 90_000 and "leprosy" not in set(made["illness"])


def test_a_person_is_found_through_gaps_and_letter_case():
    table = one_with_many_rows("email")
    table.loc[::5, "email"] = None
    table.loc[1::5, "email"] = table["email"].str.upper()
    assert keeps_the_secret(learn(table).sample(3000, seed=0))


def test_a_given_and_a_family_name_are_one_identity():
    table = one_with_many_rows("email")
    person = table.pop("email").factorize()[0]
    given = np.array(["Mary", "John", "Linda", "James", "Susan", "David", "Karen", "Paul", "Lisa", "Mark"])
    family = np.array([a + b for a in ("Ash", "Black", "Brad", "Cald", "Fair") for b in "aeioulmn"])
    table = table.assign(first_name=given[person % 10], last_name=family[person // 10])
    assert keeps_the_secret(learn(table).sample(3000, seed=0))


def test_a_person_with_many_rows_of_a_root_is_one_in_its_children_too():
    signups = one_with_many_rows("email").assign(id=lambda table: table.index + 1)
    events = signups[["id", "salary", "illness"]].rename(columns={"id": "signup"})
    keys = {"signups": {"key": "id"}, "events": {"references": {"signup": "signups"}}}
    made = schemas.learn({"signups": signups, "events": events}, tables=keys, laws=False).sample(seed=0)
    assert all(map(keeps_the_secret, made.values()))


def test_beside_a_unit_another_person_counts_too():
    table = one_with_many_rows("email").assign(sender=lambda table: table.index % 150)
    assert keeps_the_secret(learn(table, unit="sender").sample(3000, seed=0))


def test_staff_and_stand_ins_for_nobody_are_not_the_rows_people():
    row = np.arange(600)
    emails = np.array([f"u{number}@example.org" for number in row])
    teams = np.array(list("abcdefghijkl"))[row % 12]
    for identifiers in (
        {"agent": emails[row % 4]},
        {"email": emails, "manager_email": emails[row % 12]},
        {"email": np.where(row % 12, emails, "noreply@example.org")},
    ):
        assert set(learn(pd.DataFrame({**identifiers, "team": teams})).sample(seed=0)["team"]) == set(teams)


@pytest.mark.parametrize("kind", ["table", "history", "database"])
def test_what_describes_a_few_managers_is_hidden(kind):
    rng = np.random.default_rng(0)
    manager, salaries = rng.integers(12, size=600), 50_000 + 1_237 * rng.permutation(60)[:12]
    person = np.arange(600) // (3 if kind == "history" else 1)
    real = pd.DataFrame(
        {"email": [f"u{n}@example.org" for n in person], "team": np.array(list("abcdefghijkl"))[manager]}
    )
    real = real.assign(manager_email=[f"m{n}@example.org" for n in manager], manager_salary=salaries[manager])
    made = synthesize({"clients": real} if kind == "database" else real, **schemas.QUICK)
    made = made["clients"] if kind == "database" else made
    assert made["manager_salary"].isin(salaries).mean() < 0.02 and made["team"].nunique() == 12


def test_a_rare_infinity_is_capped_and_a_frequent_one_kept():
    ratio = np.r_[np.inf, [-np.inf] * 20, np.arange(300) / 7]
    made = learn(pd.DataFrame({"ratio": ratio})).sample(5000, seed=0)["ratio"]
    assert made.max() < 43 and made.min() == -np.inf


@pytest.mark.parametrize("more", [{}, {"tags": ["new"]}])
def test_a_key_in_one_persons_records_is_left_out(more, tmp_path):
    people = one_with_many_rows("email").to_dict("records")
    records = [{"email": each["email"], "has": {each["illness"]: 1}} | more for each in people]
    (tmp_path / "real.jsonl").write_text("\n".join(map(json.dumps, records)))
    with pytest.warns(DataWarning, match="left out rare keys: 1"):
        synthesize(tmp_path / "real.jsonl", tmp_path / "made.jsonl", **schemas.QUICK)
    made = (tmp_path / "made.jsonl").read_text()
    assert "leprosy" not in made and '"cold":1' in made


def test_too_few_people_to_hide_their_constants_are_refused():
    row = np.arange(600)
    emails = np.array([f"u{number}@example.org" for number in row])
    table = pd.DataFrame({"email": emails[row % 3], "salary": 51_234 + 1000 * (row % 3), "hours": row % 11})
    with pytest.raises(DataError, match=r"'email' names fewer than k = 5 people.*'salary'.*--no-unit"):
        learn(table)
    for model in (learn(table, unit=""), learn(table.assign(customer_email=emails))):
        assert set(model.sample(seed=0)["salary"]) == set(table["salary"])


@pytest.mark.parametrize("identifier", SPELLINGS)
def test_a_dropped_identifier_still_says_whose_a_row_is(identifier, tmp_path):
    one_with_many_rows(identifier).to_csv(path := tmp_path / "real.csv", index=False)
    made = synthesize(path, columns={identifier: {"drop": True}}, rows=3000, seed=0)
    assert keeps_the_secret(made) and identifier not in made


def members(key):
    """200 people, each with 12 rows, and a birthday, a postcode and an income of their own."""
    rng = np.random.default_rng(0)
    own = {key: [f"B{n:04}" for n in range(200)], "income": rng.integers(20_000, 90_000, 200)}
    own["born"] = np.datetime64("1950-01-01") + rng.integers(20_000, size=200)
    own["postcode"] = [f"LS{n % 29} {n // 29}AB" for n in range(200)]
    rows = pd.DataFrame(own).sample(2400, replace=True, random_state=0, ignore_index=True)
    return pd.DataFrame({"minutes": rng.integers(90, size=2400), "club": rng.choice([*"ab"], 2400)}).join(
        rows
    )


@pytest.mark.parametrize(("key", "without"), [("badge", "born"), ("wristband", "born"), ("gone", "gone")])
def test_people_are_told_by_their_traits(key, without):
    real = members(key).drop(columns=without)
    made = synthesize(real, seed=0, trees=2)
    assert made.merge(real[["postcode", "income"]].drop_duplicates()).empty
    assert made["income"].isin(real["income"]).mean() < 0.05


def test_a_dropped_heading_is_dropped_wherever_it_repeats(tmp_path):
    (path := tmp_path / "real.csv").write_text("a,secret,secret\n" + "1,x,x\n2,y,y\n" * 20)
    assert list(synthesize(path, columns={"secret": {"drop": True}}, seed=0)) == ["a"]


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("file", r"C:\Users\{1}\a.txt"),
        ("url", "https://hr.acme.com/people/{1}"),
        ("address", "{0} Mill Road"),
    ],
)
def test_a_person_is_known_by_a_folder_a_page_or_a_home(name, spell):
    table = one_with_many_rows("patient_id")
    letters = str.maketrans("0123456789", "abcdefghij")
    table[name] = [spell.format(int(key[1:]), key[1:].translate(letters)) for key in table.pop("patient_id")]
    assert keeps_the_secret(learn(table).sample(3000, seed=0))


@pytest.mark.parametrize(
    ("who", "people"), [("caller_phone", 60), ("phone", 60), ("customer_phone", 60), ("a_phone", 150)]
)
def test_people_count_beside_the_many_numbers_that_they_call(who, people):
    rng = np.random.default_rng(0)
    person = rng.integers(people, size=2000)
    real = pd.DataFrame({
        who: [f"+44 20 7946 {7 * n:04}" for n in person],
        "called": [f"+1 415 555 {n:04}" for n in rng.permutation(9000)[:2000]],
        "mast": [f"mast {chr(97 + n // 26)}{chr(97 + n % 26)}" for n in person],
    })  # fmt: skip
    assert set(learn(real).sample(seed=0)["mast"]).isdisjoint(real["mast"])


def test_managers_who_are_the_units_keep_a_salary_that_is_not_theirs():
    rng = np.random.default_rng(0)
    manager, salaries = rng.integers(40, size=800), 50_000 + 1_237 * rng.permutation(60)[:40]
    real = pd.DataFrame(
        {"email": [f"u{n}@example.org" for n in range(800)], "grade": rng.integers(5, size=800)}
    )
    real = real.assign(manager_id=[f"E{1000 + n}" for n in manager], manager_salary=salaries[manager])
    made = synthesize(real, **schemas.QUICK)["manager_salary"]
    assert made.notna().all() and made.isin(salaries).mean() < 0.1


def test_the_subject_of_a_ticket_is_nobody():
    rng = np.random.default_rng(0)
    usual = rng.choice(["Cannot log in", "Printer jam", "New laptop"], 1500)
    own = [f"Parcel for {chr(65 + n // 26)}oma {chr(65 + n % 26)}ussi" for n in range(400)]
    real = pd.DataFrame({"subject": rng.permutation([*usual, *own]), "minutes": rng.integers(90, size=1900)})
    made = synthesize(real, **schemas.QUICK)["subject"]
    assert made.isin(usual).mean() == pytest.approx(15 / 19, abs=0.04)


@pytest.mark.parametrize(("header", "staff"), [("client_advisor_email", 20), ("cashier", 150), ("sender", 8)])
def test_the_staff_do_not_make_their_branches_rare(header, staff):
    served_by = np.random.default_rng(0).integers(staff, size=2000)
    real = pd.DataFrame({"email": [f"u{n}@example.org" for n in range(2000)]})
    real[header], real["branch"] = [f"s{n}@example.org" for n in served_by], [f"b{n // 2}" for n in served_by]
    assert learn(real).sample(seed=0)["branch"].isin(real["branch"]).all()


def test_a_list_or_a_key_in_one_that_one_customer_has_is_left_out(tmp_path):
    records = []
    for number, person in enumerate([0] * 20 + [*range(1, 200)]):
        own = {"clinic_visits": [{"wards": [1, 2]}]} if person == 0 else {}
        items = [{"count": number % 3} | ({"gift_for_chidi": True} if own else {"wrapped": True})]
        records.append({"email": f"u{person}@example.org", "total": number % 17, "items": items} | own)
    (tmp_path / "real.jsonl").write_text("\n".join(map(json.dumps, records)))
    with pytest.warns(DataWarning, match="left out"):
        synthesize(tmp_path / "real.jsonl", tmp_path / "made.jsonl", **schemas.QUICK)
    made = (tmp_path / "made.jsonl").read_text()
    assert "wrapped" in made and not any(word in made for word in ("clinic", "wards", "chidi"))


@pytest.mark.parametrize(("key", "patients"), [("patient_id", 60), ("case_id", 150)])
def test_the_doctors_addresses_in_a_table_of_visits_do_not_make_each_visit_a_person(key, patients):
    rng, patient = np.random.default_rng(0), np.arange(patients).repeat(10)
    visits = pd.DataFrame({
        key: patient,
        "age": rng.integers(20, 80, patients)[patient],
        "illness": np.where(patient == 0, "leprosy", rng.choice(["cold", "none"], len(patient))),
        "doctor": rng.choice([f"dr{n}@example.org" for n in range(4)], len(patient)),
    })  # fmt: skip
    assert "leprosy" not in set(synthesize({"visits": visits}, seed=1, trees=2)["visits"].illness)


def payments(key, holders):
    """Holder 7 alone has leprosy, in 30 payments that many of 30 clerks took."""
    rng = np.random.default_rng(0)
    holder = rng.permutation(np.append(np.arange(holders).repeat(5), [7] * 25))
    return pd.DataFrame({
        "id": 1 + np.arange(len(holder)),
        key: 1 + holder,
        "user_id": rng.integers(1, 31, len(holder)),
        "illness": np.where(holder == 7, "leprosy", rng.choice(["cold", "flu", "none"], len(holder))),
        "amount": np.where(holder == 7, 900_000, 0) + rng.gamma(4, 30, len(holder)).round(2),
    })  # fmt: skip


def numbered(rows, **columns):
    return pd.DataFrame({"id": 1 + np.arange(rows), **columns})


def holds_no_trace(tables):
    synthesizer = Synthesizer(seed=1, trees=2).fit(tables)
    made = synthesizer.sample(seed=1)
    amounts = made["payments"].amount if isinstance(made, dict) else made.amount
    return amounts.max() < 20_000 and "leprosy" not in str(to_plain(model_of(synthesizer)))


CLERKS = numbered(30, email=[f"clerk{n}@example.org" for n in range(30)])


@pytest.mark.parametrize("key", ["mrn", "patient_no", "auto_loan_id", "case_no"])
def test_a_key_of_people_or_their_loans_needs_no_other_sign(key):
    assert holds_no_trace(payments(key, 60).drop(columns="user_id"))


@pytest.mark.parametrize("key", ["patient_id", "device_id"])
def test_people_who_have_no_table_count_beside_the_clerks_who_have_one(key):
    assert holds_no_trace({"payments": payments(key, 60), "users": CLERKS})


@pytest.mark.parametrize(("table", "size"), [("accounts", 150), ("cards", 60)])
def test_a_table_of_peoples_accounts_is_counted_and_never_copied(table, size):
    held = numbered(size, balance=np.random.default_rng(0).gamma(4, 300, size).round(2), product_code="A")
    tables = {table: held, "payments": payments(f"{table[:-1]}_id", size), "users": CLERKS}
    assert holds_no_trace(tables)
    assert synthesize(tables, seed=1, trees=2)[table].balance.isin(held.balance).mean() < 0.1


def test_a_lookups_row_that_many_clerks_used_for_one_patient_is_rare():
    table = payments("patient_id", 150)
    codes, labels = pd.factorize(table.pop("illness"))
    services = numbered(len(labels), label=labels)
    assert holds_no_trace(
        {"payments": table.assign(service_id=codes + 1), "services": services, "users": CLERKS}
    )


def test_a_few_requesters_beside_many_agents_count():
    table = payments("requester_id", 25).rename(columns={"user_id": "agent_id"})
    table["agent_id"] = np.random.default_rng(0).integers(1, 301, len(table))
    table["requester_id"] += 1000
    agents = numbered(300, email=[f"agent{n}@example.org" for n in range(300)])
    assert holds_no_trace({"payments": table, "agents": agents})


def test_a_few_buyers_beside_many_listings_count():
    bids = payments("buyer", 15).drop(columns="user_id")
    bids["buyer_email"] = bids.pop("buyer").map("buyer{}@example.org".format)
    bids["listing_id"] = (rng := np.random.default_rng(0)).integers(1, 601, len(bids))
    assert holds_no_trace({"payments": bids, "listings": numbered(600, size=rng.integers(9, size=600))})


def test_a_till_that_customers_share_is_nobodys():
    rng = np.random.default_rng(0)
    till, cities = rng.integers(30, size=2000), np.array(["Leeds", "York", "Hull", "Bath", "Ely"] * 2)
    sales = numbered(2000, customer_id=rng.integers(1, 301, 2000), device_id=9000 + till)
    sales["city"] = cities[till % 10] + np.where(till % 10 < 5, " North", " South")
    tables = {"customers": numbered(300, age=rng.integers(18, 80, 300)), "sales": sales}
    assert set(synthesize(tables, seed=1, trees=2)["sales"].city) == set(sales.city)


def test_tenants_who_have_peoples_names_are_no_catalogue():
    given = ["Anna", "Ben", "Carla", "David", "Emma", "Frank"]
    family = ["Smith", "Jones", "Brown", "Miller", "Davis", "Wilson"]
    rent = np.random.default_rng(0).gamma(9, 100, 36).round(2)
    tenants = numbered(36, name=[f"{first} {last}" for first in given for last in family], rent=rent)
    tables = {"tenants": tenants, "payments": pd.concat([payments("tenant_id", 36)] * 2).drop(columns="id")}
    assert synthesize(tables | {"users": CLERKS}, seed=1, trees=2)["tenants"].rent.isin(rent).mean() < 0.1


def test_tenants_without_names_are_no_catalogue_either():
    tenants = numbered(150, rent=np.random.default_rng(0).gamma(9, 100, 150).round(2))
    tables = {"tenants": tenants, "payments": payments("tenant_id", 150), "users": CLERKS}
    assert holds_no_trace(tables)
    assert synthesize(tables, seed=1, trees=2)["tenants"].rent.isin(tenants.rent).mean() < 0.1


@pytest.mark.parametrize("secret", ["illness", "amount"])
@pytest.mark.parametrize("key", ["dossier_id", "dossier", "akte"])
def test_a_key_of_any_name_counts_if_one_of_its_values_has_a_secret(key, secret):
    table = payments("x", 150).drop(columns="user_id")
    keys = table.pop("x")
    table[key] = keys.map("B{:04}".format) if key == "akte" else keys
    table.update(pd.DataFrame({"illness": "cold", "amount": 1.0}, table.index).drop(columns=secret))
    with pytest.warns(DataWarning, match="may be a person's key"):
        assert holds_no_trace(table)


def test_a_table_of_any_name_counts_beside_the_clerks():
    wallets = numbered(150, name=["Checking", "Savings"] * 75, score=np.arange(150) * 7 % 100)
    assert holds_no_trace({"wallets": wallets, "payments": payments("wallet_id", 150), "users": CLERKS})


@pytest.mark.parametrize("hall", [np.arange(30) // 3, np.zeros(30, int)], ids=["describes it", "unrelated"])
def test_a_key_does_not_count_if_much_is_its_own_or_nothing(hall):
    rng = np.random.default_rng(0)
    oven = rng.integers(30, size=2000)
    table = pd.DataFrame({"hall": hall[oven], "x": rng.normal(size=2000), "oven_no": oven})
    assert suspects(in_memory("table", plain_columns(pa.table(table))), list(table), (), 5, 0) == []


def test_a_measure_is_no_key_of_the_extremes_that_rise_with_it():
    rng = np.random.default_rng(0)
    dose = rng.integers(1, 41, 2000)
    columns = plain_columns(pa.table({"x": dose, "y": dose + rng.normal(0, 0.3, 2000)}))
    assert suspects(in_memory("table", columns), ["x", "y"], (), 5, 0) == []


def test_a_code_is_no_persons_for_the_extremes_of_what_it_explains():
    rng = np.random.default_rng(0)
    material, prices = rng.integers(150, size=4000), rng.lognormal(3, 1, 150)
    revenue = prices[material] * rng.lognormal(0, 0.2, 4000)
    columns = plain_columns(pa.table({"matnr": [f"M{1000 + n}" for n in material], "revenue": revenue}))
    assert suspects(in_memory("table", columns), list(columns), (), 5, 0) == []


def test_a_secret_may_be_in_a_column_of_codes_and_nan_is_no_guest():
    table = payments("ref", 150).drop(columns=["user_id", "amount"]).rename(columns={"illness": "dx_code"})
    gaps = np.where(table.index % 3 == 0, np.nan, table.index % 40)
    made = synthesize(pa.table(table).append_column("ref_no", pa.array(gaps)), seed=1, trees=2)
    assert "leprosy" not in made["dx_code"].to_pylist()


def test_a_plane_is_no_person_for_the_flight_that_only_it_flew():
    rng = np.random.default_rng(0)
    plane = rng.integers(200, size=8000)
    flight = np.where(rng.random(8000) < 0.25, plane // 8, rng.integers(400, size=8000))
    plane[:9], flight[:9] = 7, 999
    columns = plain_columns(
        pa.table({"tailnum": [f"N{100 + n}" for n in plane], "flight": flight * 37 % 1000})
    )
    assert suspects(in_memory("table", columns), list(columns), (), 5, 0) == []
