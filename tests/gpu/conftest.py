import logging

import pytest
import torch

from harness.plugins.loading import afresh


@pytest.fixture
def dense_form(monkeypatch):
    """The CPU runs the layers as a GPU does."""
    monkeypatch.setattr("harness.kernels.ENABLED", False)


@pytest.fixture
def no_compiled_code(monkeypatch):
    # pytest listens to every logger, and for a listener torch would print each graph several times over.
    monkeypatch.setattr("torch._logging._internal.trace_log", logging.Logger("unheard"))
    torch.compiler.reset()
    with afresh():  # as in one command, whose seeds all get the same classes
        yield
    torch.compiler.reset()
