"""These tests need the installed package, which scripts/test-backend.sh arranges."""

import os

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"

import pytest
import torch._dynamo  # noqa: F401  (it takes seconds, which each forked rank would spend again)

pytest.register_assert_rewrite("jobs", "tour", "training")


@pytest.fixture(autouse=True)
def dumps(tmp_path, monkeypatch):
    """Where failures leave their flight records."""
    folder = tmp_path / "dumps"
    monkeypatch.setenv("LOCKSTEP_TRACE_DIR", str(folder))
    return folder
