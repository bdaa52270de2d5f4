import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

SHARED = Path(__file__).resolve().parents[2] / "shared"
NO_SHARED = "the data and models in ../shared are absent"
NO_GPU = "PyTorch sees no GPU"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the user's own kernel and data caches out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONVLOOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip(NO_SHARED)
    return SHARED


@pytest.fixture(scope="session")
def cuda():
    import torch

    if not torch.cuda.is_available():
        pytest.skip(NO_GPU)
    return "cuda"


@pytest.fixture(scope="session")
def tool():
    """`tool("verilator", "verilator")` is the program's path, or a skip that names its package."""

    def find(program, package):
        return shutil.which(program) or pytest.skip(f"needs {program}: apt-get install {package}")

    return find


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


def _fail_skip_in_ci(report):
    """CI installs every tool, but it has no GPU, and no clone brings ../shared with it."""
    is_excused = report.skipped and any(x in str(report.longrepr) for x in (NO_SHARED, NO_GPU))
    if report.skipped and os.environ.get("CI") and not is_excused:
        report.outcome = "failed"
        report.longrepr = f"CI allows no such skip: {report.longrepr}"
    return report
