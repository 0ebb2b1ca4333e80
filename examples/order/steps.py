"""The shop's side of an order. Each step adds a line to `ledger.txt`, in place of calling a real service."""


def _book(entry):
    with open("ledger.txt", "a", encoding="utf-8") as ledger:
        ledger.write(f"{entry}\n")
    return entry


def reserve(order):
    _book(f"{order['id']} reserved")
    return order


def ship(paid, ctx):
    return _book(f"{ctx.state['order']['id']} shipped")


def refund(paid, ctx):
    return _book(f"{ctx.state['order']['id']} refunded {paid}")


def cancel(paid, ctx):
    """Nothing was paid in time, or too little."""
    return _book(f"{ctx.state['order']['id']} cancelled" + (f", refunded {paid}" if paid else ""))


def notify(outcome):
    """The step that the deploy in README.md adds."""
    _book(f"customer told: {outcome}")
    return outcome
