"""Measure, by seeded simulation, how often an evaluation's intervals hold the truth and how `compare` decides."""

import argparse

import numpy

from loopwright.evaluation.intervals import mean_difference, mean_score

RATES = (0.005, 0.01, 0.02, 0.03, *numpy.arange(0.05, 0.96, 0.05), 0.97, 0.98, 0.99, 0.995)


def difficulty(random, rate, shape, spread=2):
    """Each case's own chance of passing, with a mean of `rate`."""
    return random.beta(rate * spread, (1 - rate) * spread, shape)


SCORES = {  # each gives every case's mean score, and the truth is `rate`
    "Pass or fail": lambda random, rate, shape: random.binomial(1, rate, shape),
    "Pass or fail, 5 repeats": lambda random, rate, shape: random.binomial(5, difficulty(random, rate, shape)) / 5,
    "Graded, widely spread": difficulty,
    "Graded, closely spread": lambda random, rate, shape: difficulty(random, rate, shape, 10),
    "Graded, with rare zeros": lambda random, rate, shape: (
        difficulty(random, min(rate / 0.95, 0.999), shape, 50) * (random.random(shape) < rate / min(rate / 0.95, 0.999))
    ),
}


def coverage(kind, count, trials, rates=RATES):
    """For each rate, the share of intervals that hold it."""
    random, shares = numpy.random.default_rng(count), []
    for rate in rates:
        intervals = [mean_score(scores).interval for scores in SCORES[kind](random, rate, (trials, count))]
        shares.append(numpy.mean([low <= rate <= high for low, high in intervals]))
    return numpy.array(shares)


def winners(differences):
    """The share of rows in which one side is named the winner."""
    return numpy.mean([low > 0 or high < 0 for low, high in (mean_difference(row).interval for row in differences)])


def false_winners(kind, count, trials, rates=(0.02, 0.05, 0.1, 0.2, 0.5, 0.9)):
    random = numpy.random.default_rng(count)
    draws = ([SCORES[kind](random, rate, (trials, count)) for _ in range(2)] for rate in rates)
    return numpy.array([winners(one - other) for one, other in draws])


def power(trials):
    """How often 100 cases show a difference of 0.3 standard deviations, between graded and between binary scores."""
    random, shape = numpy.random.default_rng(0), (trials, 100)
    differ = 0.2  # the share of cases that one passes and the other fails
    mean = 0.3 * (differ / (1 + 0.3**2)) ** 0.5
    binary = random.choice([1.0, -1.0, 0.0], shape, p=[(differ + mean) / 2, (differ - mean) / 2, 1 - differ])
    return winners(random.normal(0.03, 0.1, shape)), winners(binary)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4000, help="for each rate")
    trials = parser.parse_args().trials
    print("| Scores | Cases | Mean coverage | Least coverage | Most false winners |\n|---|---|---|---|---|")
    for kind in SCORES:
        for count in (30, 100, 300):
            covered, false = coverage(kind, count, trials), false_winners(kind, count, trials)
            print(f"| {kind} | {count} | {covered.mean():.1%} | {covered.min():.1%} | {false.max():.1%} |", flush=True)
    print(
        "\nA difference of 0.3 standard deviations is found in {:.0%} (graded) and {:.0%} (binary).".format(
            *power(trials)
        )
    )


if __name__ == "__main__":
    main()
