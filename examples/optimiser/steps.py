"""Linear regression by gradient descent. The CSV has a header, and `state.target` names the column to predict."""

from pathlib import Path

import numpy as np

from loopwright import UsageError, read_data

SAMPLE = Path(__file__).with_name("houses.csv")  # synthetic


def prepare(path, ctx):
    """Put the data in the state, scaled so that one learning rate suits every column, and give a first guess."""
    names, table = read_table(path or SAMPLE, str(ctx.state["target"]))
    if len(table) < len(names):
        raise UsageError(f"{len(names)} columns need at least {len(names)} rows, and there are {len(table)}")
    for name, column in zip(names, table.T, strict=True):
        if column.min() == column.max():
            raise UsageError(f"column {name!r} never varies: remove it")
    mean, scale = table.mean(axis=0), table.std(axis=0)
    x, y = (table - mean)[:, :-1] / scale[:-1], (table - mean)[:, -1] / scale[-1]
    if np.linalg.cond(x) > 1000:
        raise UsageError("one column (almost) follows from the others, so no single fit is best: remove it")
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


def read_table(path, target):
    """The names and the numbers, with the target as the last column."""
    records = read_data(path, by_line=True)
    for record in records:
        if record["problem"]:
            raise UsageError(f"{path}, line {record['line']}: {record['problem']}")
        for name, value in record["values"].items():
            if not isinstance(value, int | float):
                raise UsageError(f"{path}, line {record['line']}: {name} is {value or ''!r}, which is not a number")
    names = list(records[0]["values"]) if records else []
    if len(names) < 2 or "" in names:
        raise UsageError(f"{path} needs two or more columns, each with a name, and at least 2 rows")
    found = [name for name in names if name == target] or [name for name in names if name.lower() == target.lower()]
    if len(found) != 1:
        raise UsageError(
            f"{path} has no column {target!r} to predict. Name one of {', '.join(names)} "
            "with --target NAME (main.py) or --state target=NAME (workflow.yaml)"
        )
    names.sort(key=lambda name: name in found)
    return names, np.array([[record["values"][name] for name in names] for record in records], dtype=float)
