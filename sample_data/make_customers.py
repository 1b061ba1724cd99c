"""Write customers.csv, a table of people who do not exist: `python sample_data/make_customers.py`.

The numbers follow from the seed alone; the names and streets also depend on Faker's version.
"""

import csv
import datetime
from pathlib import Path

import numpy as np
from faker import Faker

ROWS = 2000
SEED = 7
TODAY = datetime.date(2025, 6, 30)

# City: country, share of customers, and level of pay.
CITIES = {
    "New York": ("US", 0.20, 1.35),
    "Chicago": ("US", 0.13, 1.10),
    "Austin": ("US", 0.08, 1.10),
    "London": ("GB", 0.15, 1.15),
    "Leeds": ("GB", 0.06, 0.80),
    "Berlin": ("DE", 0.12, 0.95),
    "Munich": ("DE", 0.08, 1.15),
    "Paris": ("FR", 0.12, 1.00),
    "Lyon": ("FR", 0.06, 0.85),
}
# Product: list price, and mean quantity beyond the first.
PRODUCTS = {
    "Paper Filters": (4.50, 3.0),
    "House Blend": (12.90, 2.0),
    "Travel Mug": (24.00, 0.6),
    "Burr Grinder": (89.00, 0.1),
    "Espresso Machine": (449.00, 0.02),
}
PLANS = ("basic", "plus", "premium")
# Levels that too few rows have to be safe to show, and the one salary that everyone would recognise.
ODDITIES = {
    211: {"city": "Reykjavik", "country": "IS"},
    640: {"city": "Valletta", "country": "MT"},
    1302: {"city": "Valletta", "country": "MT"},
    877: {"plan": "founder"},
    1518: {"plan": "founder"},
    1999: {"plan": "founder"},
    1044: {"salary": 1_250_000},
}
NOTES = (
    "Called on {day} about a late parcel; {name} will ring back.",
    "Asked us to leave deliveries with {name} next door.",
    "Wants the invoice sent to {name} before {day}.",
    "Moving house on {day}, so hold all orders until {name} confirms.",
)


def identity(rng: np.random.Generator, faker: Faker) -> dict[str, object]:
    first, last = faker.first_name(), faker.last_name()
    note = str(rng.choice(NOTES)).format(name=faker.name(), day=faker.day_of_week())
    return {
        "customer_id": f"CUST-{faker.unique.random_int(1_000_000, 9_999_999)}",
        "first_name": first,
        "last_name": last,
        "email": f"{first}.{last}{rng.integers(10, 100)}@{faker.safe_domain_name()}".lower(),
        # 555-0100 to 555-0199 are set aside for fiction, and 198.18.0.0/15 for tests.
        "phone": f"+1 {rng.integers(201, 990)} 555 01{rng.integers(100):02}" if rng.random() < 0.85 else None,
        "iban": faker.iban(),
        "street_address": faker.street_address(),
        "last_login_ip": f"198.{rng.integers(18, 20)}.{rng.integers(256)}.{rng.integers(1, 255)}",
        "notes": note if rng.random() < 0.3 else None,
    }


def habits(rng: np.random.Generator) -> dict[str, object]:
    city = str(rng.choice(list(CITIES), p=[share for _, share, _ in CITIES.values()]))
    country, _, pay = CITIES[city]
    age = 18 + int(62 * rng.beta(2, 3))
    salary = 58_000 * pay * np.exp(-(((age - 50) / 35) ** 2) + rng.normal(0, 0.25))
    wealth = np.log(salary / 55_000)
    plan = int(np.digitize(wealth + rng.normal(0, 0.25), [0.05, 0.45]))

    product = list(PRODUCTS)[int(np.clip(round(rng.normal(1.3 + 0.7 * plan, 1.1)), 0, len(PRODUCTS) - 1))]
    list_price, extra = PRODUCTS[product]
    cents, quantity = round(list_price * (100 - 5 * plan)), 1 + int(rng.poisson(extra))

    tenure = int(rng.integers(30, 2000))
    tickets = int(rng.poisson(0.6 + tenure / 1500))
    churned = rng.random() < 1 / (1 + np.exp(2.7 + 0.8 * plan - 0.6 * tickets))
    idle = min(int(rng.exponential(300 if churned else 35)), tenure)
    return {
        "city": city,
        "country": country,
        "age": age,
        "salary": int(round(salary, -2)) if rng.random() < 0.92 else None,
        "plan": PLANS[plan],
        "signup_date": TODAY - datetime.timedelta(tenure),
        "last_order_date": TODAY - datetime.timedelta(idle),
        "product": product,
        "price": f"{cents / 100:.2f}",
        "quantity": quantity,
        "total": f"{cents * quantity / 100:.2f}",
        "support_tickets": tickets,
        "churned": "true" if churned else "false",
        "churn_date": TODAY - datetime.timedelta(int(rng.integers(idle + 1))) if churned else None,
    }


def main() -> None:
    rng, faker = np.random.default_rng(SEED), Faker("en_US")
    faker.seed_instance(SEED)
    customers = [identity(rng, faker) | habits(rng) | ODDITIES.get(row, {}) for row in range(ROWS)]
    with Path(__file__).with_name("customers.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(customers[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(customers)


if __name__ == "__main__":
    main()
