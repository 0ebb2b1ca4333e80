"""What both forms of the receipt reader share."""

from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, Field

from loopwright import Media

SAMPLE = Path(__file__).with_name("receipt.png")


class Item(BaseModel):
    name: str
    price: float


class Receipt(BaseModel):
    shop: str = Field(min_length=1)
    items: list[Item] = Field(min_length=1)
    total: float


def read_scan(source):
    """`--input-file` gives Media, and `--input` a path."""
    return source if isinstance(source, Media) else Media(source or SAMPLE)


def adds_up(receipt):
    """True, or what the model is told before it looks again."""
    added = sum(Decimal(str(item.price)) for item in receipt.items)
    if added == Decimal(str(receipt.total)):
        return True
    return f"the prices add up to {added}, but the total is {receipt.total}. Read each figure again."
