"""Add up orders by region. A bad record is passed over; a file that cannot be read with certainty is an error."""

import csv
import re
from collections import Counter
from decimal import Decimal
from pathlib import Path

SAMPLE = Path(__file__).with_name("orders.csv")  # synthetic, with four bad records
COLUMNS = ["id", "country", "quantity", "unit_price"]
REGIONS = {"DE": "Europe", "FR": "Europe", "JP": "Asia", "US": "Americas"}


def read_orders(path):
    """Yield one record at a time, so that the file never has to fit in memory."""
    path = path or SAMPLE
    with open(path, newline="", encoding="utf-8-sig") as file:
        try:
            if split(file.readline()) != COLUMNS:
                raise ValueError(f"{path}: the first line must be {','.join(COLUMNS)}")
            yield from ({"line": number, "text": text.strip()} for number, text in enumerate(file, 2) if text.strip())
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8 text: save it as a UTF-8 CSV") from None
        except csv.Error as error:
            raise ValueError(f"{path}, line 1: {error}") from None


def parse(record):
    values = split(record["text"])
    if len(values) != len(COLUMNS):
        raise ValueError(f"expected {len(COLUMNS)} values, found {len(values)}")
    return dict(zip(COLUMNS, values, strict=True))


def cents(order):
    if not re.fullmatch(r"[1-9]\d*", order["quantity"]):
        raise ValueError(f"quantity is {order['quantity']!r}, not a whole number from 1")
    if not re.fullmatch(r"\d+(\.\d\d?)?", order["unit_price"]):
        raise ValueError(f"unit_price is {order['unit_price']!r}, not an amount such as 19.99")
    return int(order["quantity"]) * int(Decimal(order["unit_price"]) * 100)


def region(order):
    if order["country"] not in REGIONS:
        raise ValueError(f"country is {order['country']!r}, not one of {', '.join(REGIONS)}")
    return REGIONS[order["country"]]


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
        raise ValueError("the file has a header, but no orders")
    return totals


def split(line):
    # Line by line, so that a stray quote cannot swallow the records after it.
    return [value.strip() for value in next(csv.reader([line], strict=True), [])]
