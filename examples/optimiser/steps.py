"""Linear regression by gradient descent. The CSV has a header, and its last column is the one to predict."""

import csv
import math
from pathlib import Path

import numpy as np

SAMPLE = Path(__file__).with_name("houses.csv")  # synthetic


def prepare(path, ctx):
    """Put the data in the state, scaled so that one learning rate suits every column, and give a first guess."""
    names, table = read_table(path or SAMPLE)
    if len(table) < len(names):
        raise ValueError(f"{len(names)} columns need at least {len(names)} rows, and there are {len(table)}")
    for name, column in zip(names, table.T, strict=True):
        if column.min() == column.max():
            raise ValueError(f"column {name!r} never varies: remove it")
    mean, scale = table.mean(axis=0), table.std(axis=0)
    x, y = (table - mean)[:, :-1] / scale[:-1], (table - mean)[:, -1] / scale[-1]
    if np.linalg.cond(x) > 1000:
        raise ValueError("one column (almost) follows from the others, so no single fit is best: remove it")
    ctx.state.update(x=x, y=y, names=names, mean=mean, scale=scale)
    return assess(np.zeros(x.shape[1]), x, y)


def descend(fit, ctx):
    x, y, gradient = ctx.state["x"], ctx.state["y"], fit["gradient"]
    curvature = np.mean((x @ gradient) ** 2) / (gradient @ gradient) if gradient.any() else 1
    weights = fit["weights"] - ctx.loop.params["learning_rate"] * gradient
    return assess(weights, x, y) | {"curvature": float(curvature)}


def adapt_rate(loop):
    """Barzilai and Borwein's rule: take long steps where the loss curves gently."""
    return {"learning_rate": 1 / loop.output["curvature"]}


def report(outcome, ctx):
    """Give the fit in the data's own units."""
    names, mean, scale = ctx.state["names"], ctx.state["mean"], ctx.state["scale"]
    coefficients = outcome["fit"]["weights"] * scale[-1] / scale[:-1]
    return {
        "target": names[-1],
        "coefficients": dict(zip(names[:-1], coefficients.tolist(), strict=True)),
        "intercept": float(mean[-1] - coefficients @ mean[:-1]),
        "r_squared": 1 - outcome["fit"]["loss"],
        "statistics": outcome["statistics"],
    }


def assess(weights, x, y):
    errors = x @ weights - y
    gradient = x.T @ errors / len(y)
    loss, norm = float(np.mean(errors**2)), float(np.linalg.norm(gradient))
    return {"weights": weights, "gradient": gradient, "loss": loss, "gradient_norm": norm}


def read_table(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        reader = csv.reader(file, strict=True)
        try:
            names = [name.strip() for name in next(reader, [])]
            if len(names) < 2 or len(set(names)) < len(names) or any(not name or is_number(name) for name in names):
                raise ValueError("expected a header of two or more different names, separated by commas")
            return names, np.array([read_row(row, names) for row in reader if row])
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8 text: save it as a UTF-8 CSV") from None
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{path}, line {reader.line_num or 1}: {error}") from None


def read_row(row, names):
    if len(row) != len(names):
        raise ValueError(f"expected {len(names)} values, found {len(row)}")
    for name, text in zip(names, row, strict=True):
        if not is_number(text):
            raise ValueError(f"{name} is {text!r}, which is not a number")
    return [float(text) for text in row]


def is_number(text):
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
