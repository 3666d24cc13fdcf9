import os
from pathlib import Path

import pytest
from support.web import resolve_to_loopback

RUSTUP = Path(os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup"), Path.home() / ".cargo/bin"


@pytest.fixture(autouse=True)
def toolchains(monkeypatch):
    """Puts toolchains on the PATH, which else has the system's alone. Each lies apart, as in a user's home."""
    if not (top := os.environ.get("AUGMENTS_TEST_TOOLCHAINS")):
        pytest.skip("it takes real toolchains: run scripts/with-toolchains scripts/test")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "NPM_", "COREPACK_", "GO")):
            monkeypatch.delenv(name)

    def use(*names):
        folders = {"go": "go/go/bin"}
        for name in names:
            folder = Path(top, folders.get(name, f"{name}/bin"))
            if name == "rust" and (RUSTUP[1] / "rustup").exists():
                monkeypatch.setenv("RUSTUP_HOME", str(RUSTUP[0]))
                folder = RUSTUP[1]
            monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        return Path(top)

    return use


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    return resolve_to_loopback(monkeypatch)
