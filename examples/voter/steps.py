"""A test of primality that is quick, but sometimes wrong, as a model is."""

import random


def guess(number):
    """One round of the Miller-Rabin test. It calls a composite number prime at most a quarter of the time."""
    if type(number) is not int or number < 5:
        raise ValueError(f"give a whole number from 5, not {number!r}")
    base, odd, halvings = random.randrange(2, number - 1), number - 1, 0
    while odd % 2 == 0:
        odd, halvings = odd // 2, halvings + 1
    powers = [pow(base, odd << step, number) for step in range(halvings)]
    passes = number % 2 == 1 and (powers[0] == 1 or number - 1 in powers)
    return {"verdict": "prime" if passes else "composite", "base": base}


def choose(number):
    """By default, a composite number that passes for prime about as often as any can."""
    return 1891 if number is None else number
