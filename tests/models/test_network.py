import numpy as np
import pytest
from ridges import rms

import distridge as dr
from distridge.models.network.layers import Evaluation


def test_the_derivatives_of_a_loss_on_values_and_gradients_match_differences():
    generator = np.random.default_rng(0)
    shapes = [(2, 3, 5), (2, 5, 4), (2, 4, 1), (2, 1, 5), (2, 1, 4), (2, 1, 1)]
    layers, x = [generator.normal(size=shape) for shape in shapes], generator.normal(size=(7, 3))

    def loss(layers):
        at = Evaluation(layers[:3], layers[3:], x)
        return ((at.values**2).sum() + (at.sensitivities(at.slopes())[0] ** 2).sum()) / 2

    at = Evaluation(layers[:3], layers[3:], x)
    sensitivities = at.sensitivities(at.slopes())
    for place, derivative in enumerate(at.pullback(at.slopes(), at.values, (sensitivities[0], sensitivities))):
        step = 1e-6 * generator.normal(size=shapes[place])
        up, down = (loss([*layers[:place], layers[place] + each, *layers[place + 1 :]]) for each in (step, -step))
        assert (derivative * step).sum() == pytest.approx((up - down) / 2, rel=1e-5)


@pytest.mark.slow
def test_the_default_gives_the_networks_most_weight_on_kinks():
    def kinked(rows, seed):
        x, planes = np.random.default_rng(seed).normal(size=(rows, 5)), np.random.default_rng(9).normal(size=(4, 5))
        return dr.Samples(x, (x @ planes.T).max(axis=1), planes[(x @ planes.T).argmax(axis=1)])

    model, new = dr.fit(kinked(120, 0)), kinked(2000, 1)
    assert max(model.report.members, key=lambda member: member.weight).name == "networks"
    assert rms(model.predict(new.x) - new.f) < 0.05 * new.f.std()
