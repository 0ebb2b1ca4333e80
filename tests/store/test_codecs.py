"""`codecs=` makes a user's own classes storable."""

import json
import pickle

import numpy as np
import pytest
from pydantic import SecretStr
from sklearn.base import BaseEstimator
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

from loopwright import FunctionAgent, RunFailed, SequentialAgent, StoreError, UnstorableValue, UsageError
from loopwright.debugger import report
from loopwright.store import PostgresStore, SqliteStore, open_store
from loopwright.store.codec import plain

FLOWERS, SPECIES = load_iris(return_X_y=True)
PICKLED = pickle.dumps, pickle.loads


class Point:
    def __init__(self, x, y):
        self.x, self.y = x, y


class Pixel(Point):
    pass


POINTS = {Point: (lambda point: (point.x, point.y), lambda pair: Point(*pair))}


def test_a_fitted_model_resumes_with_its_codec_and_is_shown_without(location):
    fits = []

    def fit(_):
        fits.append(LogisticRegression(max_iter=500).fit(FLOWERS, SPECIES))
        return fits[-1]

    def opened():
        return (PostgresStore if "://" in location else SqliteStore)(location, codecs={BaseEstimator: PICKLED})

    predict = FunctionAgent(lambda model: model.predict_proba(FLOWERS), name="predict", needs_approval=True)
    agent = SequentialAgent([fit, predict], name="top")
    with pytest.raises(RunFailed, match=r"LogisticRegression at output.*codecs="):
        agent.run_sync(store=location)
    with opened() as store:
        [pending] = agent.run_sync(store=store, run_id="r").pending
    with open_store(location) as store:
        assert "LogisticRegression" in plain.read(store.record("r", "top/fit").data)["output"]
        assert report("r", store=store).html
        assert [question.id for question in store.pending("r")] == [pending.id]
        with pytest.raises(StoreError, match=r"codec of sklearn.base:BaseEstimator.*codecs=\{BaseEstimator: "):
            agent.resume_sync("r", store=store, answers={pending.id: True})
    with opened() as store:
        output = agent.resume_sync("r", store=store, answers={pending.id: True}).output
    assert np.array_equal(output, fits[1].predict_proba(FLOWERS))
    assert len(fits) == 2


def test_a_dump_may_hold_any_storable_value_and_an_object_stays_one(path):
    with SqliteStore(path, codecs=POINTS) as store:
        point = Point(Point(1, 2), {3})
        first, second = store.decode(text := store.encode([point, point]))
    assert first is second
    assert (type(first.x), first.x.y, first.y) == (Point, 2, {3})
    assert plain.read(text)[0] == {"Point": [{"Point": [1, 2]}, [3]]}


def test_a_base_class_serves_only_what_is_not_storable_and_no_secret(path):
    with SqliteStore(path, codecs={object: PICKLED}) as store:
        assert json.loads(store.encode((1,))) == {"$": ["tuple", 1]}
        assert store.decode(store.encode(Pixel(1, 2))).y == 2
        with pytest.raises(UnstorableValue, match="a secret"):
            store.encode(SecretStr("key"))


@pytest.mark.parametrize(
    ("codec", "message"),
    [
        (POINTS[Point], r"Pixel, which its codec loads as Point at \['a'\]"),
        ((lambda point: point.z, Point), "whose codec raised AttributeError"),
        ((vars, Pixel), "whose codec raised TypeError"),
        ((lambda point: point, lambda point: point), "which its codec dumps as another"),
        ((lambda point: object(), lambda _: Pixel(0, 0)), r"type object at \['a'\]\{dumped\}"),
    ],
)
def test_a_faulty_codec_is_refused_when_it_writes(path, codec, message):
    with SqliteStore(path, codecs={Point: codec}) as store, pytest.raises(UnstorableValue, match=message):
        store.encode({"a": Pixel(1, 2)})


@pytest.mark.parametrize(("load", "message"), [(list, "gave a list for a stored"), (Point, "raised TypeError")])
def test_a_changed_codec_is_refused_when_it_reads(path, load, message):
    with SqliteStore(path, codecs=POINTS) as store:
        text = store.encode(Point(1, 2))
    with SqliteStore(path, codecs={Point: (vars, load)}) as store, pytest.raises(StoreError, match=message):
        store.decode(text)


@pytest.mark.parametrize(
    ("codecs", "message"),
    [
        ([Point], "must be a dict"),
        ({"Point": PICKLED}, "must be classes"),
        ({Point: pickle.dumps}, "must be two functions"),
        ({dict: PICKLED}, "writes dict itself"),
        ({Point: PICKLED, type("Point", (), {}): PICKLED}, "same module and name"),
    ],
)
def test_bad_codecs_are_refused_before_a_file_is_made(path, codecs, message):
    with pytest.raises(UsageError, match=message):
        SqliteStore(path, codecs=codecs)
    assert not path.exists()
