import pytest


@pytest.fixture
def root(tmp_path):
    """A workspace, with `secret.txt` just outside it."""
    (tmp_path / "secret.txt").write_text("outside")
    (tmp_path / "ws").mkdir()
    return tmp_path / "ws"
