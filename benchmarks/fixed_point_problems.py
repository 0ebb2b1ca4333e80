"""Fixed-point problems from several fields. Each answer comes from a formula or a direct solver, not from iterating."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, special


class Problem(NamedTuple):
    name: str
    step: Callable[[Any], Any]
    start: Any
    answer: Any
    tolerance: float = 1e-6


def solved(name, step, start, near):
    """A problem whose answer is found by Powell's method from a point `near` it."""
    answer = optimize.root(lambda x: step(x) - x, near, tol=1e-14).x
    assert np.linalg.norm(step(answer) - answer) < 1e-12, name
    return Problem(name, step, start, answer)


def affine(name, matrix, offset):
    answer = np.linalg.solve(np.eye(len(offset)) - matrix, offset)
    return Problem(name, lambda x: matrix @ x + offset, np.zeros(len(offset)), answer)


def splitting(name, matrix, part, right):
    return affine(name, np.eye(len(right)) - np.linalg.solve(part, matrix), np.linalg.solve(part, right))


def laplacian(n):
    return 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)


def linear_solvers(random) -> Iterator[Problem]:
    line, load = laplacian(20), random.uniform(size=20) / 20
    yield splitting("Jacobi, Poisson on a line", line, 2 * np.eye(20), load)
    yield splitting("Gauss-Seidel, Poisson on a line", line, np.tril(line), load)
    yield splitting("Over-relaxation", line, np.tril(line, -1) + 2 * np.eye(20) / 1.5, load)
    square = np.kron(laplacian(12), np.eye(12)) + np.kron(np.eye(12), laplacian(12))
    yield splitting("Jacobi, Poisson on a square", square, 4 * np.eye(144), random.uniform(size=144) / 10)
    flow = laplacian(30) + 0.3 * (np.eye(30) - np.eye(30, k=-1))
    yield splitting("Jacobi, convection and diffusion", flow, 2.3 * np.eye(30), np.full(30, 0.01))
    design = random.normal(size=(60, 8)) * np.geomspace(1, 0.05, 8)
    gram = design.T @ design
    yield splitting("Least squares by descent", gram, np.linalg.norm(gram, 2) * np.eye(8), gram @ np.ones(8))
    turn = np.array([[math.cos(0.3), -math.sin(0.3)], [math.sin(0.3), math.cos(0.3)]])
    yield affine("A slow spiral", 0.99 * turn, np.ones(2))
    yield affine("A slow mode under a fast one", np.diag([0.5, 0.999]), np.array([1, 1e-7]))
    yield Problem("0.999x + 0.001", lambda x: 0.999 * x + 0.001, 0.0, 1.0)
    yield Problem("1.99 - 0.99x", lambda x: 1.99 - 0.99 * x, 0.0, 1.0)


def statistics(random) -> Iterator[Problem]:
    def linkage(t):
        hidden = 125 * t / (2 + t)
        return (hidden + 34) / (hidden + 72)

    yield Problem("EM, genetic linkage", linkage, 0.5, (15 + math.sqrt(53809)) / 394)

    deaths, days = np.arange(10), np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1])

    def poissons(p):
        first, second = (w * np.exp(-m) * m**deaths for w, m in ((p[0], p[1]), (1 - p[0], p[2])))
        a, b = days * first / (first + second), days * second / (first + second)
        return np.array([a.sum() / days.sum(), a @ deaths / a.sum(), b @ deaths / b.sum()])

    yield solved("EM, two Poissons", poissons, np.array([0.3, 1.0, 2.5]), [0.36, 1.256, 2.663])

    data = np.concatenate([random.normal(0, 1, 300), random.normal(1.5, 1, 200)])

    def normals(p):
        share = special.expit(np.log(p[0] / (1 - p[0])) + ((data - p[2]) ** 2 - (data - p[1]) ** 2) / 2)
        return np.array([share.mean(), share @ data / share.sum(), (1 - share) @ data / (1 - share).sum()])

    yield solved("EM, two normals", normals, np.array([0.5, -1.0, 2.0]), [0.6, 0, 1.5])
    yield Problem("EM, censored lifetimes", lambda mean: (480 + 97 * mean) / 100, 1.0, 160.0)
    yield Problem(
        "EM, truncated Poisson", lambda m: -1.05 * math.expm1(-m), 1.0, 1.05 + lambert(-1.05 / math.exp(1.05))
    )

    blur = np.exp(-(np.subtract.outer(np.arange(8), np.arange(8)) ** 2) / 1.5)
    blur, scene = blur / blur.sum(axis=0), random.uniform(1, 3, 8)
    yield Problem("Richardson-Lucy", lambda x: x * (blur.T @ (blur @ scene / (blur @ x))), np.ones(8), scene)

    skill = np.geomspace(1, 30, 8) / np.geomspace(1, 30, 8).sum()
    games = np.eye(8, k=1) + np.eye(8, k=-1)
    wins = (games * skill[:, None] / np.add.outer(skill, skill)).sum(axis=1)

    def rank(s):
        s = wins / (games / np.add.outer(s, s)).sum(axis=1)
        return s / s.sum()

    yield Problem("Bradley-Terry", rank, np.full(8, 1 / 8), skill)


def dynamic_programming(random) -> Iterator[Problem]:
    moves, rewards = random.dirichlet(np.full(25, 0.1), size=(3, 25)), random.uniform(size=(3, 25))
    yield affine("Policy evaluation", 0.99 * moves[0], rewards[0])
    for discount in (0.95, 0.995):
        rows = (discount * moves - np.eye(25)).reshape(-1, 25)
        slack = optimize.linprog(np.ones(25), rows, -rewards.ravel()).slack
        best = slack.reshape(3, 25).argmin(axis=0), np.arange(25)
        values = np.linalg.solve(np.eye(25) - discount * moves[best], rewards[best])
        yield Problem(
            f"Value iteration, discount {discount}",
            lambda v, discount=discount: (rewards + discount * moves @ v).max(axis=0),
            np.zeros(25),
            values,
        )
    links = linalg.block_diag(*random.dirichlet(np.full(10, 0.2), size=(4, 10))).T
    yield affine("PageRank", 0.98 * links, 0.02 * random.dirichlet(np.ones(40)))
    yield affine("Gambler's ruin", np.eye(15) - laplacian(15) / 2, np.eye(15)[-1] / 2)
    a, b, cost = np.array([[1, 0.05], [0, 1]]), np.array([[0], [0.05]]), np.eye(2) / 20

    def riccati(p):
        return cost + a.T @ p @ a - a.T @ p @ b @ b.T @ p @ a / (1 + b.T @ p @ b)

    yield Problem("Riccati equation", riccati, cost, linalg.solve_discrete_are(a, b, cost, np.eye(1)))


def integral_equations() -> Iterator[Problem]:
    t = (np.arange(40) + 0.5) / 40
    for albedo in (0.9, 0.9999):
        kernel = albedo / 80 * t[:, None] / np.add.outer(t, t)
        yield solved(f"Chandrasekhar, albedo {albedo}", lambda h, k=kernel: 1 / (1 - k @ h), np.ones(40), 1 + t)
    yield affine("Fredholm equation", 1.3 * np.exp(-abs(np.subtract.outer(t, t))) / 40, t / 10)
    yield affine("Love's equation", -0.2 / (np.pi * 20 * (0.04 + 4 * np.subtract.outer(t, t) ** 2)), np.ones(40))
    green = np.linalg.inv(laplacian(40)) / 41**2
    yield solved("Bratu's equation", lambda u: 3.5 * green @ np.exp(u), np.zeros(40), np.zeros(40))


def roots() -> Iterator[Problem]:
    def root(function, low, high):
        return optimize.brentq(function, low, high, xtol=1e-15)

    yield Problem("cos x", math.cos, 1.0, root(lambda x: math.cos(x) - x, 0, 1))
    yield Problem("Heron's square root", lambda x: (x + 2 / x) / 2, 1.0, math.sqrt(2))
    yield Problem("Newton at a triple root", lambda x: x - (x - 1) / 3, 3.0, 1.0)
    kepler = root(lambda e: e - 0.99 * math.sin(e) - 0.002, 0, 1)
    yield Problem("Kepler's equation", lambda e: 0.002 + 0.99 * math.sin(e), 0.002, kepler)
    yield Problem("Logistic map", lambda x: 2.98 * x * (1 - x), 0.3, 1 - 1 / 2.98)
    spin = root(lambda m: math.tanh(1.01 * m) - m, 0.01, 1)
    yield Problem("Mean-field magnet", lambda m: math.tanh(1.01 * m), 1.0, spin)
    yield Problem(
        "Size of an epidemic", lambda z: -math.expm1(-1.02 * z), 0.5, 1 + lambert(-1.02 / math.exp(1.02)) / 1.02
    )
    yield Problem("Solow growth", lambda k: 0.95 * k + 0.2 * k**0.3, 1.0, 4 ** (1 / 0.7))
    yield Problem("Critical branching, as 1/n", lambda q: (1 + q * q) / 2, 0.0, 1.0, 1e-3)
    yield Problem("sin x, as 1/√n", math.sin, 1.0, 0.0, 3e-2)


def lambert(x):
    return float(special.lambertw(x).real)


def problems(seed: int = 0) -> list[Problem]:
    random = np.random.default_rng(seed)
    return [*linear_solvers(random), *statistics(random), *dynamic_programming(random), *integral_equations(), *roots()]
