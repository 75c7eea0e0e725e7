"""Shared fixtures, and the skips of what needs a GPU. In CI, a missing one is the only excuse for a skip."""

import gc
import os

import pytest

from tests import startup

NO_GPU = "needs an NVIDIA GPU"

os.environ["PYTHONSTARTUP"] = startup.__file__
# The workers fill the cores already, and BLAS's spare threads spin while they wait.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since a test that drives a browser or a profiler often waits."""
    return (yield) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector from walking through torch and every test again and again."""
    gc.set_threshold(50_000)
    try:
        return (yield)
    finally:
        gc.freeze()


def pytest_sessionfinish():
    """One last collection. pytest and Python would each make several more."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module")
def shell():
    """IPython with the workbench's magics."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    import workbench as wb

    # With a cache of outputs, each `shell.reset()` would collect all garbage.
    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}), cache_size=0)
    wb.load_ipython_extension(shell)
    yield shell
    shell.restore_sys_module_state()


def pytest_runtest_setup(item):
    for mark in item.iter_markers("gpu"):
        from workbench import runtime

        arch = mark.args[0] if mark.args else None
        if runtime.gpu_for(arch) is None:
            pytest.skip(f"{NO_GPU} that runs {arch}" if arch else NO_GPU)


def refuse_skip(report):
    if os.environ.get("WORKBENCH_NO_SKIPS") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[-1] if isinstance(report.longrepr, tuple) else str(report.longrepr)
        if NO_GPU not in reason:
            report.outcome, report.longrepr = "failed", f"Only a missing GPU excuses a skip here. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return refuse_skip((yield))
