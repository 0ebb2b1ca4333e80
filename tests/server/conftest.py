import pytest

from tests.support.views import World, served


@pytest.fixture
def world():
    return World()


@pytest.fixture
def client(world, store):
    with served(world.workflows(), store) as client:
        yield client
