"""Groups are found unasked, and come out with their sizes, constants and clustering."""

import sqlite3

import numpy as np
import pandas as pd
import pytest

from arfsynth import DataError, DataWarning, Synthesizer, UsageError, evaluate, inspect, synthesize
from tests.pipeline import QUICK, learn

pytestmark = pytest.mark.filterwarnings("ignore:.*found (rows in groups|one series)")


def pupils(seed=0):
    """Pupils in schools in districts. Of the score's variance, 0.2 is the district's, 0.3 the school's."""
    rng = np.random.default_rng(seed)
    district = np.repeat(np.arange(40), rng.integers(2, 14, 40))
    school = np.repeat(np.arange(len(district)), rng.integers(3, 10, len(district)))
    effects = rng.normal(0, 0.2**0.5, 40)[district] + rng.normal(0, 0.3**0.5, len(district))
    score = effects[school] + rng.normal(0, 0.5**0.5, len(school))
    budget = rng.integers(1_000, 9_000, len(district))
    table = {"district": district[school] + 1, "school": school + 100, "budget": budget[school]}
    return pd.DataFrame(table | {"score": score.round(2), "age": rng.integers(6, 12, len(school))})


def firms():
    rng = np.random.default_rng(0)
    firm, year = (each.ravel() for each in np.meshgrid(np.arange(150), np.arange(8), indexing="ij"))
    industry = rng.integers(30, size=150)[firm]
    demand = rng.normal(100, 15, (30, 8)).round(1)[industry, year]
    sales = (demand + rng.normal(0, 4, len(firm))).round(1)
    columns = {
        "firm_id": firm,
        "industry_id": industry,
        "year": 2010 + year,
        "demand": demand,
        "sales": sales,
    }
    return pd.DataFrame(columns).sample(frac=0.9, random_state=0)


def ratings():
    rng = np.random.default_rng(0)
    user, film = np.nonzero(rng.random((120, 300)) < 0.04)
    taste, quality, length = rng.normal(size=120), rng.normal(size=300), rng.integers(80, 180, 300)
    stars = (taste[user] + quality[film] + rng.normal(0, 0.7, len(user))).round(1)
    return pd.DataFrame({"user_id": user, "movie_id": film, "length": length[film], "stars": stars})


def icc(table, column, key):
    """The correlation between two rows of one group, over all such pairs."""
    centred = table[column] - table[column].mean()
    sums, squares = (each.groupby(table[key]).sum() for each in (centred, centred**2))
    sizes = centred.groupby(table[key]).size()
    return (sums**2 - squares).sum() / (sizes * (sizes - 1)).sum() / centred.var()


def is_constant(table, key, *names):
    return (table.groupby(key)[list(names)].nunique() == 1).all(axis=None)


def drawing(table, **settings):
    return [line for each in inspect(table, **settings).structures.values() for line in each.drawing()]


@pytest.fixture(scope="module")
def schools():
    with pytest.warns(DataWarning, match="groups by school in district; k counts each district. --no-unit"):
        return learn({name: cells.to_numpy() for name, cells in pupils().items()})


def test_nested_groups_keep_their_sizes_constants_and_clustering(schools, tmp_path):
    schools.save(tmp_path / "model")
    real, made = pupils(), Synthesizer.load(tmp_path / "model").sample(8_000, seed=0)
    assert len(made) == 8_000 and list(made) == list(real)
    assert is_constant(made, "school", "district", "budget")
    for key in ("school", "district"):
        assert made.groupby(key).size().mean() == pytest.approx(real.groupby(key).size().mean(), rel=0.15)
        assert icc(made, "score", key) == pytest.approx(icc(real, "score", key), abs=0.08)


def test_released_programs_still_work_by_row(schools):
    real = pupils()
    assert [len(schools.sample(rows)) for rows in (None, 0, 1, 7)] == [len(real), 0, 1, 7]
    assert (schools.sample(50, where="score > 1")["score"] > 1).sum() == 50
    assert np.array_equal(schools.score_samples(real)[::7], schools.score_samples(real[::7]))
    assert schools.impute(real[:20].assign(score=np.nan))["score"].notna().all()


def test_what_belongs_to_a_group_and_a_year_is_the_same_for_all_its_members():
    real = firms()
    assert drawing(real)[1:] == [
        "└─ firm_id",
        "   └─ rows, in order of year",
        "      × industry_id and year: demand",
    ]
    made = synthesize(real, **QUICK)
    assert is_constant(made, ["industry_id", "year"], "demand") and is_constant(
        made, "firm_id", "industry_id"
    )
    assert not made.duplicated(["firm_id", "year"]).any()
    assert made["sales"].corr(made["demand"]) > 0.85


def test_crossed_groups_keep_both_effects():
    real = ratings()
    made = synthesize(real, **QUICK, rows=4_000)
    assert is_constant(made, "movie_id", "length") and not made.duplicated(["user_id", "movie_id"]).any()
    for key in ("user_id", "movie_id"):
        assert icc(made, "stars", key) == pytest.approx(icc(real, "stars", key), abs=0.09)


def test_a_number_within_a_group_makes_a_key_of_two_columns():
    rng = np.random.default_rng(0)
    home = np.repeat(np.arange(100), sizes := rng.integers(1, 5, 100))
    person = np.concatenate([np.arange(1, size + 1) for size in sizes])
    people = pd.DataFrame({"household": home, "person": person, "height": rng.integers(150, 200, len(home))})
    real = people.merge(pd.DataFrame({"wave": [1, 2, 3]}), how="cross")
    made = synthesize(real.assign(mood=rng.integers(10, size=len(real))), **QUICK)
    assert is_constant(made, ["household", "person"], "height")
    assert not made.duplicated(["household", "person", "wave"]).any()


def test_a_databases_table_hides_groups_too(tmp_path):
    with sqlite3.connect(tmp_path / "real.sqlite") as database:
        pupils().drop(columns="district").to_sql("results", database, index=False)
        pd.DataFrame({"name": ["a", "b"]}).to_sql("terms", database, index=False)
    made = synthesize(tmp_path / "real.sqlite", **QUICK)
    assert set(made) == {"results", "terms"} and is_constant(made["results"], "school", "budget")
    assert icc(made["results"], "score", "school") > 0.35


@pytest.mark.parametrize("name", ["zip", "diagnosis", "product_code", "cpt_code", "city"])
def test_a_category_with_many_levels_is_no_key(name):
    assert not drawing(pupils().drop(columns="district").rename(columns={"school": name}))


@pytest.mark.parametrize("spelling", ["B{:04}", "Quorr{0}{0} M."])
def test_a_column_that_fixes_a_date_of_birth_is_a_person_s_key_under_any_name(spelling):
    """Three of the names are two people's."""
    rng = np.random.default_rng(0)
    who, letters = rng.integers(100, size=900), [chr(97 + n // 26) + chr(97 + n % 26) for n in range(100)]
    labels = [spelling.format(37 * n if "B" in spelling else letters[n % 97]) for n in range(100)]
    born = np.datetime64("1930-01-01") + rng.integers(9000, size=100)
    table = {"kg": rng.normal(70, 9, 900).round(1), "dx": np.where(who == 9, "leprosy", "flu")}
    real = pd.DataFrame(table | {"Resident": np.array(labels)[who], "dob": born[who]})
    made = synthesize(real, **QUICK)
    assert "leprosy" not in set(made["dx"]) and made.merge(real, on=["Resident", "dob"]).empty


def test_a_column_that_fixes_a_place_of_birth_is_no_key():
    people = np.random.default_rng(0).integers(40, size=600)
    places = {"nationality": [f"N{n}" for n in people], "birth_country": [f"C{n // 2}" for n in people]}
    assert not drawing(pd.DataFrame({"x": np.arange(600) / 7, "y": np.arange(600) % 11 / 3} | places))


def test_the_order_is_found_when_only_the_unit_is_given():
    unordered = synthesize(firms()[["firm_id", "year", "sales"]], unit="firm_id", order="", **QUICK)
    assert unordered.duplicated(["firm_id", "year"]).any()
    made = synthesize(firms()[["firm_id", "year", "sales"]], unit="firm_id", **QUICK)
    assert not made.duplicated(["firm_id", "year"]).any()


def measures():
    """Tables in which a whole number repeats, and goes with other columns, yet is no key."""
    rng = np.random.default_rng(0)
    count, noise = rng.triangular(0, 39, 40, 800).astype(int), rng.normal(size=800).round(2)
    band = np.array(["low", "fair", "high", "top"])[count // 10]
    yield pd.DataFrame({"attended": count, "missed": 40 - count, "band": band, "mark": noise})
    lumpy = noise + rng.normal(size=40)[count].round(2)
    yield pd.DataFrame({"x": noise, "y": lumpy, "YearsAtCompany": count})
    yield pd.DataFrame({"x": noise, "NO2": count})


@pytest.mark.parametrize("table", list(measures()))
def test_a_measure_is_no_key(table):
    assert not drawing(table)


def test_a_constant_that_people_seldom_share_is_no_key_of_theirs():
    rng = np.random.default_rng(0)
    person, followed = np.repeat(np.arange(300), 4), rng.integers(50, 20_000, 300)
    constants = {"futime": followed, "sex": rng.integers(2, size=300), "arm": rng.integers(2, size=300)}
    alike = person % 280  # Twenty pairs of people happen to agree.
    real = pd.DataFrame({"id": person} | {name: values[alike] for name, values in constants.items()})
    made = synthesize(real.assign(bili=rng.random(1200)), **QUICK)
    assert made.futime.mean() == pytest.approx(real.futime.mean(), rel=0.15)


def test_a_number_that_counts_a_groups_rows_is_their_order():
    rng = np.random.default_rng(0)
    home = np.repeat(np.arange(300), rng.geometric(0.15, 300))
    real = pd.DataFrame({"hid": home, "trip_id": pd.Series(home).groupby(home).cumcount() + 1})
    real["spent"] = (rng.normal(size=300)[home] + rng.normal(size=len(home)) + real.trip_id % 2).round(2)
    made = synthesize(real, **QUICK)
    assert made.trip_id.tolist() == (made.groupby("hid").cumcount() + 1).tolist()


def test_few_large_groups_stay_a_category_with_their_real_labels():
    assert not drawing(pupils().drop(columns=["school", "budget"]))


def test_teams_that_players_share_keep_their_real_codes(tmp_path):
    rng = np.random.default_rng(0)
    team = rng.integers(30, size=1200)
    rows = pd.DataFrame({"person_id": np.arange(1200) // 6, "team_id": 100 + 7 * team, "league": team % 3})
    assert drawing(rows) == ["person_id", "└─ rows"]
    with sqlite3.connect(tmp_path / "real.sqlite") as database:
        pd.DataFrame({"id": range(200), "age": rng.integers(18, 40, 200)}).to_sql(
            "person", database, index=False
        )
        rows.to_sql("seasons", database, index=False)
    tables = {"person": {"key": "id"}, "seasons": {"references": {"person_id": "person"}}}
    assert not inspect(tmp_path / "real.sqlite", tables=tables).structures


def test_a_few_stores_are_no_unit_even_with_an_id():
    store = np.arange(700) % 7
    assert not drawing(pd.DataFrame({"store_id": store, "area": store * 110, "amount": np.arange(700) % 90}))


def test_a_declared_group_may_not_be_empty():
    with pytest.raises(DataError, match="'school' for --group is empty"):
        learn(pupils().assign(school=np.nan), groups=["school"])


def test_the_settings_override_the_search():
    real = pupils()
    assert drawing(real) == ["district", "└─ school: budget", "   └─ rows"]
    assert drawing(real, groups=["school"]) == ["school: district, budget", "└─ rows"]
    assert drawing(real.rename(columns={"school": "zip"}), groups=["zip"])[0] == "zip: district, budget"
    assert not (drawing(real, unit="") or drawing(real, groups=[]) or drawing(real, epsilon=1))
    with pytest.raises(UsageError, match=r"no column 'schol' for --group\. Did you mean 'school'"):
        inspect(real, groups=["schol"])


def test_people_are_protected_unasked_in_rows_drawn_either_way():
    rng = np.random.default_rng(0)
    ages = rng.uniform(20, 80, 60).round(5)
    model = learn({"id": np.arange(60).repeat(8), "age": ages.repeat(8), "dose": rng.integers(9, size=480)})
    for where in ((), "dose > 3"):
        assert not np.isin(ages, model.sample(2_000, where=where)["age"]).any()


def test_a_statement_has_accounts_whose_balances_add_up():
    rng, account = np.random.default_rng(0), np.arange(100).repeat(15)
    amount, is_credit = rng.gamma(2, 50, len(account)).round(2), rng.random(len(account)) < 0.4
    moves = pd.Series(np.where(is_credit, amount, -amount))
    real = pd.DataFrame({
        "account_number": [f"{40_000_000 + 7_919 * each}" for each in account],
        "date": pd.to_datetime(19_000 + np.sort(rng.integers(60, size=(100, 15))).ravel(), unit="D"),
        "debit": -moves.where(~is_credit),
        "credit": moves.where(is_credit),
        "balance": (rng.gamma(9, 500, 100)[account] + moves.groupby(account).cumsum()).round(2),
    })  # fmt: skip
    made = synthesize(real, **QUICK)
    steps = made.groupby("account_number")["balance"].diff().dropna()
    assert len(steps) > 0.9 * len(made)
    assert np.allclose(steps, (made["credit"].fillna(0) - made["debit"].fillna(0))[steps.index])


@pytest.mark.parametrize(
    ("name", "spell"),
    [("email", "p{}@mail.org"), ("phone", "+44 7700 9{:05}"), ("address", "{} Mill Road, Leeds")],
)
def test_customers_who_are_known_only_by_a_contact_come_back(name, spell):
    rng = np.random.default_rng(0)
    real = pd.DataFrame({"amount": rng.normal(50, 5, 1200).round(2), "kind": rng.choice(["a", "b"], 1200)})
    real[name] = [spell.format(customer) for customer in rng.integers(1, 400, 1200)]
    fake = synthesize(real, **QUICK)
    assert fake[name].nunique() == pytest.approx(real[name].nunique(), rel=0.1)


def test_a_few_doctors_stay_a_few_each_with_one_address():
    rng = np.random.default_rng(0)
    doctor, nurse = rng.integers(12, size=(2, 900))
    names = np.array(
        [
            f"Dr {name}"
            for name in ["Ng", "Oz", "Lee", "Kim", "Roy", "Fox", "Day", "Cox", "Ali", "Rao", "Fry", "Poe"]
        ]
    )
    real = pd.DataFrame({"age": rng.integers(18, 90, 900), "wait": rng.integers(60, size=900)})
    real = real.assign(doctor=names[doctor], doctor_email=[f"d{n}@clinic.org" for n in doctor])
    real = real.assign(nurse_email=[f"n{n}@clinic.org" for n in nurse])
    fake = synthesize(real, unit="", **QUICK)
    assert fake.doctor.nunique() == fake.nurse_email.nunique() == 12 and fake.doctor.isin(names).mean() < 0.2
    assert is_constant(fake, "doctor", "doctor_email") and not is_constant(fake, "doctor", "nurse_email")


def test_visits_that_only_the_file_puts_in_order_come_in_turn():
    rng, visits = np.random.default_rng(0), ["Baseline", "Week 2", "Week 12", "End"]
    person = np.repeat(np.arange(200), rng.integers(2, 5, 200))
    place = np.arange(len(person)) - person.searchsorted(person)
    real = pd.DataFrame({"subject_id": person, "visit": np.array(visits)[place], "y": rng.random(len(place))})
    assert drawing(real)[-1] == "└─ rows, in order of the file"
    assert drawing(real.sample(frac=1, random_state=0))[-1] == "└─ rows"
    fake = synthesize(real, **QUICK)
    assert list(fake) == list(real)
    assert list(fake.visit) == [visits[n] for n in fake.groupby("subject_id").cumcount()]


def test_spells_that_only_the_file_puts_in_order_join_and_end_with_their_event():
    rng = np.random.default_rng(0)
    real = pd.DataFrame({"id": np.repeat(np.arange(300), rng.integers(1, 6, 300))})
    real["tstop"] = pd.Series(rng.integers(50, 200, len(real))).groupby(real.id).cumsum()
    real["tstart"] = real.groupby("id").tstop.shift(fill_value=0)
    real["event"] = (real.id != real.id.shift(-1)) & (rng.random(len(real)) < 0.5)
    by_person = (fake := synthesize(real, **QUICK)).groupby("id")
    assert (by_person.tstop.shift(fill_value=0) == fake.tstart).mean() > 0.99
    assert fake.event.any() and not by_person.event.shift(fill_value=False).any()


def test_spells_that_start_together_keep_the_order_of_the_file():
    rng = np.random.default_rng(0)
    real = pd.DataFrame({"id": np.repeat(np.arange(300), 2 * rng.integers(1, 4, 300))})
    real["tstart"] = (
        (rng.integers(1, 200, len(real)) * (1 - real.index.to_series() % 2)).groupby(real.id).cumsum()
    )
    assert synthesize(real, **QUICK).groupby("id").tstart.diff().min() == 0


@pytest.mark.parametrize("is_crossed", [False, True])
def test_a_hidden_groups_date_is_no_order_of_its_rows(is_crossed):
    rng = np.random.default_rng(0)
    group = rng.integers(400, size=2000)
    owner = rng.integers(100, size=2000) if is_crossed else group % 100
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=400), "D")
    items = pd.DataFrame(
        {"customer_id": owner, "batch_id": 9000 + group, "date": dates[group], "n": group % 7}
    )
    customers = pd.DataFrame({"id": range(100), "age": rng.integers(18, 80, 100)})
    made = synthesize({"customers": customers, "items": items.assign(y=rng.random(2000))}, **QUICK)["items"]
    assert (made.groupby("batch_id").date.nunique() == 1).all()


def test_a_number_in_the_last_place_that_fixes_two_traits_is_a_key():
    rng, person = np.random.default_rng(0), np.arange(90).repeat(5)
    traits = {"age": rng.integers(25, 70, 90)[person], "gender": rng.choice(["f", "m"], 90)[person]}
    assert drawing(pd.DataFrame({"y": rng.random(450), **traits, "prof": person + 1}))[0].startswith("prof")


def test_a_dozen_subjects_with_levels_of_their_own_are_people():
    rng, person = np.random.default_rng(0), np.arange(12).repeat(50)
    real = pd.DataFrame({"subject": person + 1, "score": rng.normal(0, 2, 12)[person] + rng.normal(size=600)})
    assert drawing(real)[0] == "subject"


def test_a_counter_of_time_keeps_the_trend():
    real = pd.DataFrame({"t": np.arange(1, 301)})
    real["price"] = (real.t + np.random.default_rng(0).normal(0, 10, 300)).round(1)
    fake = synthesize(real, **QUICK)
    assert list(fake.t) == list(real.t) and fake.t.corr(fake.price) > 0.97


@pytest.mark.parametrize(("customers", "orders"), [(100, 200), (600, 400)])
def test_orders_without_a_table_keep_one_customer_one_date_and_their_total(customers, orders):
    rng = np.random.default_rng(0)
    order = np.arange(orders).repeat(rng.integers(1, 5, orders))
    items = pd.DataFrame(
        {"id": range(len(order)), "customer_id": rng.integers(customers, size=orders)[order]}
    )
    items["order_no"] = 1000 + order
    items["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=orders)[order], "D")
    items["amount"] = rng.integers(1, 200, len(order))
    items["total"] = items.groupby("order_no").amount.transform("sum")
    people = pd.DataFrame({"id": range(customers), "age": rng.integers(18, 80, customers)})
    real = {"customers": people, "items": items}
    made = (fake := synthesize(real, **QUICK))["items"]
    assert "order_no" not in str(evaluate(real, fake).flags)
    by_order = made.groupby("order_no")
    assert made.order_no.notna().all() and (by_order[["customer_id", "date"]].nunique() == 1).all(axis=None)
    assert (by_order.amount.transform("sum") == made.total).all()


def test_a_bare_number_that_fixes_two_columns_is_a_key():
    rng, person = np.random.default_rng(0), np.arange(150).repeat(45)
    traits = {name: rng.integers(4, size=150)[person] for name in ("a", "b", "c")}
    real = pd.DataFrame({"resp": person + 1, **traits, "rating": rng.integers(6, size=len(person))})
    same = synthesize(real, **QUICK).merge(real.drop(columns="rating").drop_duplicates())
    assert len(same) < 0.1 * len(real)


def test_a_few_shops_and_states_keep_their_real_labels():
    rng = np.random.default_rng(0)
    shop, cities = rng.integers(25, size=1500), np.array(["Leeds", "York", "Hull", "Bath", "Ely"] * 5)
    real = pd.DataFrame({"st": [f"{chr(65 + n)}X" for n in shop], "tax": shop * 7 % 25, "wet": shop % 3})
    real = real.assign(address=[f"{n + 1} Mill Road" for n in shop], city=cities[shop], y=rng.random(1500))
    fake = synthesize(real, **QUICK)
    assert set(fake.city) == set(cities) and set(fake.st) == set(real.st)


def test_one_filler_among_addresses_makes_no_regulars():
    emails = ["none@none.org"] * 900 + [f"p{n}@mail.org" for n in range(100)]
    fake = synthesize(pd.DataFrame({"y": np.arange(1000) % 7, "email": emails}), unit="", **QUICK)
    assert fake.email.value_counts().median() == 1


def weekly_pairs(names, first, second):
    """Each week the 20 names are paired off anew."""
    rng = np.random.default_rng(0)
    own, other = np.vstack([rng.permutation(names).reshape(10, 2) for _ in range(80)]).T
    days = pd.date_range("2020-01-04", periods=80, freq="7D").repeat(10)
    return pd.DataFrame({"date": days, first: own, second: other, "points": rng.poisson(90, 800)})


def test_home_and_away_teams_keep_their_names_and_never_play_themselves():
    teams = [f"Athletic {letter}" for letter in "ABCDEFGHIJKLMNOPQRST"]
    made = synthesize(weekly_pairs(teams, "home_team", "away_team"), **QUICK)
    assert set(made["home_team"]) == set(made["away_team"]) == set(teams)
    assert (made["home_team"] != made["away_team"]).all()


def test_households_that_pay_each_other_do_not_keep_their_names():
    names = [f"Vlo{letter}ekzar" for letter in "abcdefghijklmnopqrst"]
    made = synthesize(weekly_pairs(names, "household", "paid_to"), **QUICK)
    assert set(made["household"]).isdisjoint(names)


def test_matched_sets_keep_one_case_and_one_age():
    rng = np.random.default_rng(0)
    real = pd.DataFrame({"dose": rng.random(600), "case": [1, 0, 0] * 200})
    real = real.assign(age=rng.integers(30, 70, 200).repeat(3), stratum=np.arange(1, 201).repeat(3))
    sets = synthesize(real, **QUICK).groupby("stratum")
    assert (sets["case"].sum() == 1).mean() > 0.95 and (sets["age"].nunique() == 1).all()


def test_the_fresh_numbers_of_outer_groups_move_nothing():
    real = pupils()
    real["age"] += real["district"] // 8
    made = synthesize(real, rows=10 * len(real), **QUICK)
    assert made["age"].mean() == pytest.approx(real["age"].mean(), abs=0.25)
