"""Which tables keep their real rows, and that no person or secret is among them."""

import numpy as np
import pandas as pd
import pytest

from arfsynth import DataWarning, inspect, synthesize
from arfsynth.model.plain import to_plain
from tests.model.schemas import QUICK, learn, make, rows, stand_in, value
from tests.pipeline import model_of

PUBLIC = {
    "schema_migrations": "(version text primary key) values ('20240115093002'), ('20240301120000')",
    "alembic_version": "(version_num text primary key) values ('ae1027a6acf3')",
    "migrations": "(id integer, migration text, batch integer) values (1, '2014_create_password_resets', 1)",
    "__EFMigrationsHistory": "(MigrationId text, ProductVersion text) values ('20240101_Init', '8.0.1')",
    "schema_version": "(version text, script text) values ('1', 'V1'), ('1.10', 'V1.10'), ('2.0', 'V2.0')",
    "dbversion": "(mandatory integer, optional integer) values (6000000, 6000020)",
    "countries": "(code text primary key, name text) values ('TD', 'Chad'), ('JO', 'Jordan')",
    "roles": "(id integer primary key, name text) values (1, 'admin'), (2, 'editor')",
    "permissions": "(id integer primary key, name text) values (1, 'edit users'), (2, 'reset password')",
    "grants": "(role integer references roles, permission integer references permissions) values (1, 2)",
    "role_rights": "(id integer, role int references roles, action text) values (1, 1, 'ban'), (2, 2, 'ban')",
    "OrderStatus": "(Id integer primary key, Label text) values (1, 'New'), (2, 'On Hold')",
    "dim_date": "(date_key integer primary key, year integer) values (20210101, 2021), (20210102, 2021)",
}
PRIVATE = {
    "staff": "(id integer primary key, role text, pay int) values (1, 'boss', 91357), (2, 'clerk', 24680)",
    "api_keys": "(id integer primary key, name text, key text) values (1, 'Zapfeed', 'quillmarrow')",
    "watchlist": "(who text, reason text) values ('Orsolya Vantikar', 'embezzling')",
    "user_roles": "(user_id integer, role_id integer) values (170171, 1)",
    "patient_status": "(patient_no text, status text) values ('Xanthe', 'in remission since May')",
    "blood_types": "(sample text, result text) values ('S48213', 'weak D 4.2'), ('S48214', 'Bombay (hh)')",
    "bird_migrations": "(ring text, origin text, keeper text) values ('R1', 'Skagerrak', 'Ulvhild')",
    "calendar": "(id integer, title text, start_date date) values (1, 'Oncologist', '2024-05-06')",
    "migrated_users": "(id integer, name text, created_at text) values (1, 'Ulvhild', '2024-05-06')",
    "landlords": "(id integer primary key, name text) values (1, 'Orsolya Vantikar'), (2, 'Xanthe Quorr')",
    "albums": "(id integer primary key, u int references customers, title text) values (1, 5, 'Westwing')",
    "cases": "(id integer primary key, outcome text) values (1, 'embezzling')",
    "doctors": "(id integer primary key, room text) values (1, 'Westwing'), (2, 'Eastwing')",
}
MIXED = {
    "settings": """(name text primary key, value text) values ('theme', 'dark'), ('db_version', '57155'),
        ('smtp_password', 'swordfish'), ('door_pin', '9041'), ('bonus', '91357'), ('gateway', 'pk_7Hq8Zt71'),
        ('wifi', 'Blue-Horse!'), ('ldap_bindpw', 'swordfish'), ('db_kennwort', 'swordfish'),
        ('admin', 'ulvhild'),
        ('founder', 'Orsolya Vantikar'), ('sender', 'boss@realfirm.com')""",
    "flyway_schema_history": "(version text, checksum int, installed_by text) values ('1', -77, 'ulvhild')",
    "payment_methods": """(id integer primary key, name text, api_secret text, note text)
        values (1, 'Card', 'quillmarrow', 'ask Xanthe'), (2, 'Maria Garcia', '', null)""",
    "carriers": """(id integer primary key, name text unique, fee integer, phone text) values
        (1, 'by sea', 5, '+1 202 555 0143'), (2, 'by air', 9, '+1 202 555 0188'),
        (3, 'Skagerrak', 91357, null)""",
    "site_settings": """(var text, value text) values ('locale', '--- en\n'), ('open', '--- true\n'),
        ('recovery_phrase', 'quillmarrow'), ('motto', '--- Ulvhild\n'),
        ('sales', 'sales@realfirm.com'), ('help', 'help@realfirm.com')""",
    "environments": """(id integer primary key, sshKey text, auth_header text, auth_type text, callback text)
        values (1, 'swordfish', 'Bearer quillmarrow', 'basic', 'https://ci.test/?k=Westwing')""",
    "shipping_modes": """(id integer primary key, name text, safe_pin integer, extra text, description text)
        values (1, 'Locker', 91357, '{"pw": "swordfish"}', 'Added at the request of Maria Garcia'),
        (2, 'Door', 24680, '["Maria Garcia"]', '')""",
    "tags": "(id integer primary key, name text) values (1, 'urgent'), (2, 'gift'), (3, 'embezzling')",
}
SECRETS = """91357 24680 Zapfeed quillmarrow Vantikar embezzling 170171 Xanthe remission S48213 Bombay 0143
    Skagerrak lvhild Oncologist Westwing swordfish 9041' 7Hq8Zt71 Blue-Horse realfirm Garcia"""


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    script = """create table customers (id integer primary key, age integer);
        create table orders (id integer primary key, customer integer references customers, state text,
            carrier integer references carriers, doctor integer references doctors,
            landlord integer references landlords, album integer references albums,
            matter integer references cases, environment_id integer, tag_id integer);"""
    for name, text in (PUBLIC | PRIVATE | MIXED).items():
        columns, _, cells = text.partition("values")
        script += f"create table {name} {columns}; insert into {name} values {cells};"
    rng = np.random.default_rng(0)
    states = ["lost"] * 20 + ["open", "paid"] * 100
    picks = [3] * 20 + [1, 2] * 100
    orders = [(n, n % 60 * (n >= 20), states[n], p, 1 + n % 2, 1, 1, 1, 1, p) for n, p in enumerate(picks)]
    customers = list(enumerate(rng.integers(18, 80, 60).tolist()))
    return make(
        tmp_path_factory.mktemp("app") / "app.sqlite", script, {"customers": customers, "orders": orders}
    )


@pytest.fixture(scope="module")
def fitted(real):
    return learn(real)


@pytest.fixture(scope="module")
def fake(fitted, real):
    return stand_in(fitted, real.with_name("fake.sqlite"), scale=3)


def kept(real, **settings):
    return {name for name, table in inspect(real, **settings).tables.items() if table.copy}


def test_the_plan_keeps_what_is_about_nobody(real):
    assert kept(real) == PUBLIC.keys() | MIXED.keys()


@pytest.mark.parametrize("name", PUBLIC)
def test_ledgers_and_reference_data_stay_whole_at_any_scale(real, fake, name):
    assert sorted(rows(fake, f"select * from {name}")) == sorted(rows(real, f"select * from {name}"))


def test_no_person_or_secret_is_in_the_model_or_the_output(fitted, fake):
    model = model_of(fitted)
    texts = [ascii(to_plain(model)), fake.read_bytes().decode("latin-1")]
    texts += [str(table.copied.to_pydict()) for table in model.tables.values() if table.stored]
    assert [secret for secret in SECRETS.split() if any(secret in text for text in texts)] == []


def test_settings_keep_their_names_and_plain_values(real, fake):
    made = dict(rows(fake, "select * from settings"))
    assert made.keys() == dict(rows(real, "select * from settings")).keys()
    assert (made["theme"], made["db_version"]) == ("dark", "57155")
    assert rows(fake, "select * from site_settings limit 2") == [
        ("locale", "--- en\n"),
        ("open", "--- true\n"),
    ]


def test_a_lookup_keeps_the_rows_that_k_people_use(fake):
    """One customer has all twenty orders of the third carrier."""
    assert rows(fake, "select id, name, fee from carriers where id < 3") == [
        (1, "by sea", 5),
        (2, "by air", 9),
    ]
    assert value(fake, "select fee from carriers where id = 3") in (5, 9)
    assert rows(fake, "select name from tags where id < 3") == [("urgent",), ("gift",)]
    assert value(fake, "select auth_type from environments") == "basic"


def test_enumerations_stay_valid(fake):
    assert {role for (role,) in rows(fake, "select role from staff")} <= {"boss", "clerk"}
    assert {state for (state,) in rows(fake, "select state from orders")} == {"open", "paid"}


def test_the_config_overrides_the_plan(real):
    found = kept(real, tables={"roles": {"copy": False}, "watchlist": {"copy": True}})
    assert found ^ kept(real) == {"roles", "grants", "role_rights", "watchlist"}


@pytest.mark.parametrize(("clerks", "name"), [(2, "accounts"), (150, "staff")])
def test_rows_belong_to_the_people_whom_they_are_about(tmp_path, clerks, name):
    script = f"""create table customer (id integer primary key);
        create table {name} (id integer primary key, email text);
        create table rental (clerk integer references {name}, customer integer references customer);"""
    cells = {name: [(n, f"c{n}@firm.com") for n in range(150)], "customer": list(zip(range(40)))}
    cells["rental"] = [(n % clerks, n % 40) for n in range(300)]
    found = inspect(make(tmp_path / "rentals.sqlite", script, cells))
    assert found.tables["rental"].notes[0] == "learned given customer; k counts rows of customer"


def test_reference_data_owns_its_history(tmp_path):
    script = """create table currencies (id integer primary key, name text);
        create table rates (currency integer references currencies, year integer, rate real,
            primary key (currency, year));"""
    rates = [(n, year, n + year % 100 / 10) for n in range(26) for year in range(2010, 2020)]
    cells = {"currencies": [(n, chr(97 + n) * 4) for n in range(26)], "rates": rates}
    made = learn(make(tmp_path / "rates.sqlite", script, cells)).sample(seed=1)
    assert list(made["currencies"]["name"]) == [name for _, name in cells["currencies"]]
    assert (
        made["rates"].groupby("currency")["year"].agg(list) == pd.Series([[*range(2010, 2020)]] * 26)
    ).all()


def test_the_constants_of_fewer_than_k_people_are_not_learned(tmp_path):
    visits = [(f"p{n % 3}@mail.com", ["Ulm", "Hof", "Aue"][n % 3], n) for n in range(90)]
    real = make(
        tmp_path / "few.sqlite", "create table visits (email text, town text, score int)", {"visits": visits}
    )
    assert not {"Ulm", "Hof", "Aue"} & set(learn(real).sample(seed=1)["visits"]["town"])


def test_a_handful_of_accounts_have_just_the_roles_that_were_in_use(tmp_path):
    """Someone has to be the administrator."""
    script = """create table roles (id integer primary key, name text);
        create table users (id integer primary key, role_id integer not null references roles, plan text);"""
    cells = {"roles": [(n, f"role {name}") for n, name in enumerate("abcdefgh")]}
    cells["users"] = [(1, 2, "gold"), (2, 5, "free"), (3, 5, "trial")]
    fitted = learn(make(tmp_path / "few.sqlite", script, cells))
    for users in (fitted.sample(seed=seed)["users"] for seed in range(4)):
        assert (set(users["role_id"]), set(users["plan"])) == ({2, 5}, {"gold", "free", "trial"})


def test_attributes_keep_their_common_values_and_blanks_stay_blank(tmp_path):
    script = """create table users (id integer primary key, page_password text not null);
        create table meta (user_id integer references users, meta_key text, meta_value text);"""
    cells = {"users": [(n, f"pw{n * 7919}" * (n % 10 == 0)) for n in range(100)], "meta": []}
    for n in range(100):
        own = {
            "phone": f"+1 202 555 {1000 + 37 * n}",
            "mail": f"p{n}@realfirm.com",
            "fax": f"+1 303 55{n:05}",
        }
        cells["meta"] += [(n, *each) for each in (own | {"editor": ["true", "false"][n % 2]}).items()]
    made = learn(make(tmp_path / "meta.sqlite", script, cells)).sample(seed=1)
    values = made["meta"].groupby("meta_key")["meta_value"].agg(set)
    assert values["editor"] == {"true", "false"}
    # The format has 10,000 numbers, so chance makes about one of the 100 a real one.
    assert len(values["phone"] & {each for *_, each in cells["meta"]}) <= 4
    assert (made["users"]["page_password"] == "").mean() == pytest.approx(0.9, abs=0.08)


OWN_FILES = {  # The columns that tie files to users, then the owners of the common files and of the others.
    "a small table": ("user_id int references users", range(8), [50]),
    "a learned table": ("user_id int references users", [*range(30)] + [*range(30, 35)] * 40, [50]),
    "few addresses": ("email text", [], ["jo@mail.com", "al@mail.com"]),
}


def leaks(fitted):
    """A format keeps its text letter by letter."""
    model = model_of(fitted)
    text = ascii(to_plain(model)).replace("', '", "") + str(
        {name: table.to_dict() for name, table in fitted.sample(seed=1).items()}
    )
    return [secret for secret in ("OKAFOR", "vantikar", "quillmarrow") if secret in text]


def own_file(number):
    return f"OKAFOR-{10007 + 613 * number}", '{"vantikar": "quillmarrow"}'


def common_file(number):
    return f"IMG-{1003 + 31 * number}", '{"kind": "photo"}'


@pytest.mark.parametrize("case", OWN_FILES)
def test_a_format_keeps_no_text_that_only_one_person_has(tmp_path, case):
    column, many, few = OWN_FILES[case]
    script = f"create table users (id integer primary key); create table files ({column}, ref, meta json);"
    files = [(few[n % len(few)], *own_file(n)) for n in range(40)]
    files += [(user, *common_file(n)) for n, user in enumerate(many)]
    fitted = learn(make(tmp_path / "files.sqlite", script, {"users": list(zip(range(60))), "files": files}))
    assert leaks(fitted) == []
    assert ('{"kind": "photo"}' in set(fitted.sample(seed=1)["files"]["meta"])) == bool(many)


@pytest.mark.parametrize(("name", "common"), [("tags", 2), ("blobs", 2), ("blobs", 100)])
def test_the_things_that_one_person_alone_uses_count_as_one(tmp_path, name, common):
    script = f"""create table users (id integer primary key);
        create table {name} (id integer primary key, ref text, meta json);
        create table uses (user_id int references users, thing int references {name});"""
    own = range(common, common + 40 + 60 * (name == "blobs"))
    things = [(n, *(own_file(n) if n in own else common_file(n))) for n in range(own.stop)]
    uses = [(n % 60, n % common) for n in range(200)] + [(7, n) for n in own]
    cells = {"users": list(zip(range(60))), name: things, "uses": uses}
    assert leaks(learn(make(tmp_path / "things.sqlite", script, cells))) == []


def test_a_small_table_does_not_tell_that_everyone_said_yes(tmp_path):
    cells = {"patients": [(n, "Yes", "N") for n in range(6)]}
    real = make(tmp_path / "few.sqlite", "create table patients (id int, smokes text, gone text)", cells)
    made = learn(real).sample(seed=1)["patients"]
    assert (made["smokes"].nunique(), made["gone"].nunique()) == (2, 1)


def test_a_format_keeps_no_text_that_one_person_both_sends_and_gets(tmp_path):
    script = """create table users (id integer primary key);
        create table mail (sender int references users, recipient int references users, ref text);"""
    mail = [(1 + n % 59, 1 + n * 7 % 59, common_file(n)[0]) for n in range(200)]
    mail += [(*(0, 1 + n % 59)[:: (-1) ** n], own_file(n)[0]) for n in range(100)]
    cells = {"users": list(zip(range(60))), "mail": mail}
    assert leaks(learn(make(tmp_path / "mail.sqlite", script, cells))) == []


def test_orphans_do_not_count_as_people_to_learn_from(tmp_path):
    script = (
        "create table users (id integer primary key); create table events (u int references users, n int)"
    )
    cells = {"users": list(zip(range(60))), "events": [(n if n < 3 else 777, n) for n in range(60)]}
    with pytest.warns(DataWarning, match="refers to no row"):
        made = learn(make(tmp_path / "gone.sqlite", script, cells)).sample(seed=1)
    assert len(made["events"]) == 60 and made["events"]["u"].max() < 60


def test_the_rows_below_a_deleted_users_are_one_persons(tmp_path):
    script = """create table users (id integer primary key);
        create table events (id integer primary key, u int references users);
        create table details (event int references events, note text);"""
    events = [(n, n % 60 if n < 120 else 777) for n in range(150)]
    details = [(n, "fine" if n < 120 else "vantikar") for n in range(150)]
    cells = {"users": list(zip(range(60))), "events": events, "details": details}
    with pytest.warns(DataWarning, match="refers to no row"):
        assert leaks(learn(make(tmp_path / "gone.sqlite", script, cells))) == []


def test_what_describes_a_few_referred_employees_is_rare(tmp_path):
    script = """create table customers (id integer primary key);
        create table employees (id integer primary key);
        create table sales (customer_id int references customers, employee_id int references employees,
            employee_town text);"""
    sales = [(n % 61, n % 3, ["Ulm", "Hof", "quillmarrow"][n % 3]) for n in range(90)]
    cells = {"customers": list(zip(range(61))), "employees": list(zip(range(3))), "sales": sales}
    assert leaks(learn(make(tmp_path / "sales.sqlite", script, cells))) == []


def staff():
    rng = np.random.default_rng(0)
    teams = ["Board", *rng.choice(["Sales", "Legal", "Support", "Finance", "Design"], 299)]
    salaries = [987_654, *rng.integers(20_000, 90_000, 299)]
    return pd.DataFrame({"badge": [f"B{7 * n:05}" for n in range(300)], "dept": teams, "salary": salaries})


@pytest.mark.filterwarnings("ignore::arfsynth.DataWarning")
@pytest.mark.parametrize("title", ["summary", "departments"])
@pytest.mark.parametrize("function", ["max", "min", "mean", "sum"])
def test_a_summary_keeps_its_labels_and_none_of_its_figures(title, function):
    real = staff()
    summary = real.groupby("dept").salary.agg(function).round().rename("figure").reset_index()
    made = synthesize({"data": real, title: summary}, **QUICK)
    assert set(made["data"].dept) >= set(real.dept) - {"Board"}
    assert not made[title].figure.isin(summary.figure).any()
    anew = made["data"].groupby("dept").salary.agg(function)
    assert np.allclose(made[title].set_index("dept").figure[anew.index], anew, atol=0.5)
    assert ("Board" in set(made[title].dept)) == (title == "departments")


@pytest.mark.filterwarnings("ignore::arfsynth.DataWarning")
@pytest.mark.parametrize("least", [50_000, 95_000])
def test_a_salary_band_is_no_summary_even_if_many_earn_its_top(least):
    bands = pd.DataFrame({"dept": staff().dept.unique(), "max_salary": least + 1_000 * np.arange(6)})
    data = staff().assign(salary=np.minimum(staff().salary, staff().merge(bands, "left").max_salary))
    made = synthesize({"data": data, "departments": bands}, **QUICK)
    assert made["departments"].equals(bands)


@pytest.mark.filterwarnings("ignore::arfsynth.DataWarning")
def test_the_sheets_of_two_months_are_about_the_same_people():
    made = synthesize({"jan": staff()[:290], "feb": staff()}, **QUICK)
    assert len(made["jan"].merge(made["feb"])) == len(made["jan"]) == pytest.approx(290, abs=8)
    assert not made["jan"].badge.isin(staff().badge).all()
    with_leavers = synthesize({"jan": staff()[:280], "feb": staff()[10:]}, **QUICK)
    assert len(with_leavers["jan"]) == 280


@pytest.mark.filterwarnings("ignore::arfsynth.DataWarning")
def test_a_summary_keeps_no_label_of_one_patients_many_visits():
    rng, patient = np.random.default_rng(0), np.arange(900) // 9
    illness = np.where(patient == 0, "leprosy", rng.choice(["asthma", "angina", "anemia"], 900))
    visits = pd.DataFrame({"patient_id": patient, "illness": illness, "cost": rng.gamma(2, 50, 900).round()})
    real = {"patients": pd.DataFrame({"id": range(100), "age": rng.integers(90, size=100)}), "visits": visits}
    made = synthesize(real | {"report": visits.groupby("illness").cost.sum().reset_index()}, **QUICK)
    assert set(made["report"].illness) & set(illness) == {"asthma", "angina", "anemia"}
