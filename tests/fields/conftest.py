import pytest
from curves import DESCRIBED, QUICK, height, points, runs

import distridge as dr


@pytest.fixture(scope="session")
def samples():
    x = points(60)
    return runs(x, height(x), outputs={"height": DESCRIBED})


@pytest.fixture(scope="session")
def model(samples):
    return dr.fit(samples, **QUICK)
