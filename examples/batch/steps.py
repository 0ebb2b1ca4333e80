"""Add up orders by region. A bad record is passed over; a file that cannot be read with certainty is an error."""

from collections import Counter
from decimal import Decimal
from pathlib import Path

from loopwright import UsageError, read_data

SAMPLE = Path(__file__).with_name("orders.csv")  # synthetic, with four bad records
COLUMNS = ["id", "country", "quantity", "unit_price"]
REGIONS = {"DE": "Europe", "FR": "Europe", "JP": "Asia", "US": "Americas"}


def read_orders(path):
    path = path or SAMPLE
    records = read_data(path, by_line=True)
    for record in records:
        if record["values"] is not None:
            record["values"] = {name.lower().replace(" ", "_"): value for name, value in record["values"].items()}
            if not record["values"].keys() >= set(COLUMNS):
                raise UsageError(f"{path}: the header must have the columns {', '.join(COLUMNS)}")
    return records


def parse(record):
    if record["problem"]:
        raise ValueError(record["problem"])
    return record["values"]


def cents(order):
    quantity, price = order["quantity"], order["unit_price"]
    if not isinstance(quantity, int | float) or quantity < 1 or quantity % 1:
        raise ValueError(f"quantity is {quantity!r}, not a whole number from 1")
    if not isinstance(price, int | float) or price < 0 or round(price, 2) != price:
        raise ValueError(f"unit_price is {price!r}, not an amount such as 19.99")
    return int(quantity) * int(Decimal(str(price)) * 100)


def region(order):
    if (country := str(order["country"]).upper()) not in REGIONS:
        raise ValueError(f"country is {order['country']!r}, not one of {', '.join(REGIONS)}")
    return REGIONS[country]


def summarise(batch):
    """The totals of one batch, in which a record that failed is None."""
    orders, totals = [order for order in batch if order is not None], Counter()
    for order in orders:
        totals[order["region"]] += order["cents"]
    return {"accepted": len(orders), "rejected": len(batch) - len(orders), "cents": dict(totals)}


def add(total, batch):
    """Add up two summaries, key by key."""
    for key, value in batch.items():
        total[key] = add(total[key], value) if isinstance(value, dict) else total.get(key, 0) + value
    return total


def require_orders(totals):
    if totals is None:
        raise UsageError("the file has a header, but no orders")
    if not totals["accepted"]:
        raise UsageError("no order could be used: each needs a country code, a quantity and a plain amount")
    return totals
