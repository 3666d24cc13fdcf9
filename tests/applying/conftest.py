import pytest
from support.folders import repository


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A checkout, which is the current folder."""
    lines = "".join(f"line {number}\n" for number in range(30))
    folder = repository(tmp_path / "project", {"a.txt": lines, "b.txt": "b\n", ".gitignore": "dist/\n"})
    monkeypatch.chdir(folder)
    return folder
