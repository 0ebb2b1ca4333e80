"""One pass of expectation-maximisation (EM) for a mixture of two Poisson distributions."""

import numpy as np

DAYS = np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1])
"""How many days had 0, 1, 2 and so on death notices (Hasselblad, 1969)."""
NOTICES = np.arange(len(DAYS))


def first_guess(_):
    return {"share": 0.3, "rates": [1.0, 2.5]}


def em_pass(model):
    shares, rates = np.array([[model["share"]], [1 - model["share"]]]), np.array(model["rates"])[:, None]
    if shares.min() <= 0 or rates.min() <= 0:
        raise ValueError("shares and rates must be positive")  # an accelerated loop drops such a guess
    odds = shares * np.exp(-rates) * rates**NOTICES
    days = DAYS * odds / odds.sum(axis=0)
    return {"share": float(days[0].sum() / DAYS.sum()), "rates": (days @ NOTICES / days.sum(axis=1)).tolist()}
