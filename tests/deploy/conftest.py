import contextlib

import pytest
from deploy.rig import Host


@pytest.fixture
def hosts(tmp_path):
    """Makes hosts by name. Everything that runs on them ends with the test."""
    with contextlib.ExitStack() as stack:
        yield lambda name: stack.enter_context(contextlib.closing(Host(tmp_path, name)))


@pytest.fixture
def host(hosts):
    return hosts("head")
