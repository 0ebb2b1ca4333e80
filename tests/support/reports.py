"""Reading the data out of a report."""

import json
import re

from loopwright.debugger import report


def data_of(result, store):
    return json.loads(re.search(r'id="data">(.*?)</script>', report(result.run_id, store=store).html)[1])


def loop_of(agent, input, store, **options):
    return data_of(agent.run_sync(input, store=store, **options), store)["loops"][0]


def values(loop):
    return [(detail.get("input"), detail.get("output")) for detail in loop["details"]]


async def halve(number):
    return number / 2
