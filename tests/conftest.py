import multiprocessing
import os
import random
import signal
import sys

import pytest
import trio
from hypothesis import HealthCheck, settings

_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=150, derandomize=True, **_common)
settings.register_profile("long", max_examples=5000, **_common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# Hundreds of tests start a Python of their own, which would compile the package each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A shell starts background jobs with Ctrl-C ignored, and then the tests of it would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--soak-messages", type=int, default=100_000, help="how many messages the soak sends"
    )
    parser.addoption("--soak-seed", type=int, default=0, help="the soak's first seed")


@pytest.fixture(autouse=True)
def seeded():
    """So that a test on virtual time goes the same way each time."""
    random.seed(0)
    trio._core._run._r.seed(0)


@pytest.fixture
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


@pytest.fixture
def no_child_is_left():
    yield
    assert multiprocessing.active_children() == []
