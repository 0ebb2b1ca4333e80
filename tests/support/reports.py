"""Reading the data out of a report."""

import base64
import gzip
import json
import re

from loopwright.debugger import report


def data_in(html):
    """A page's data, with its `steps` by path, and in each loop the `iterations` that are held."""
    data = json.loads(re.search(r'id="data">(.*?)</script>', html)[1])
    held = json.loads(gzip.decompress(base64.b64decode(data["held"])))
    steps = data["steps"] = {step["path"]: step for step in held["steps"]}
    for loop in data["loops"]:
        loop["iterations"] = [steps[path] for n in loop["numbers"] if (path := f"{loop['path']}/{n}") in steps]
    return data


def data_of(result, store, **options):
    return data_in(report(result.run_id, store=store, **options).html)


def loop_of(agent, input, store, **options):
    return data_of(agent.run_sync(input, store=store, **options), store)["loops"][0]


def sides(step):
    """The texts of its input and its output."""
    return tuple(step.get(side, {}).get("text") for side in ("input", "output"))


def values(loop):
    return list(map(sides, loop["iterations"]))


async def halve(number):
    return number / 2
