from unittest import mock

import pytest

import workbench as wb
from workbench.runtime.compile import compiler
from workbench.runtime.compile.clang import driver


@pytest.fixture(scope="session")
def by_clang():
    """As `wb.Kernel`."""

    def kernel(*args, **options):
        with mock.patch.object(compiler, "installed", lambda: driver):
            return wb.Kernel(*args, **options)

    return kernel


@pytest.fixture
def only_clang(monkeypatch):
    monkeypatch.setattr(compiler, "installed", lambda: driver)
