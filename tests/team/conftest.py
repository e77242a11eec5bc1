import pytest


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "app.txt").write_text("bad\n")
    return folder
