"""Several networks of one shape, side by side: their values and gradients, and the derivatives of a loss on both.

Each layer has weights (networks, inputs, outputs) and biases (networks, 1, outputs). All but the last end in SiLU.
"""

from collections.abc import Sequence

import numpy as np

from distridge.numerics.arrays import Array


class Evaluation:
    """The networks at points x, (N, m) or (networks, N, m), in the precision of x and the weights."""

    def __init__(self, weights: Sequence[Array], biases: Sequence[Array], x: Array) -> None:
        self.weights, self.inputs, self.sigmoids = weights, [x], list[Array]()
        for weight, bias in zip(weights[:-1], biases, strict=False):
            total = self.inputs[-1] @ weight + bias
            self.sigmoids.append(0.5 + 0.5 * np.tanh(0.5 * total))
            self.inputs.append(total * self.sigmoids[-1])
        self.values = self.inputs[-1] @ weights[-1] + biases[-1]

    def slopes(self) -> list[Array]:
        """Of each activation."""
        return [sigmoid + after * (1 - sigmoid) for sigmoid, after in zip(self.sigmoids, self.inputs[1:], strict=True)]

    def sensitivities(self, slopes: list[Array]) -> list[Array]:
        """The value's derivatives in each layer's inputs. The first are its gradients."""
        found = [self.weights[-1].mT]
        for weight, slope in zip(self.weights[-2::-1], slopes[::-1], strict=True):
            found.append((found[-1] * slope) @ weight.mT)
        return found[::-1]

    def pullback(
        self, slopes: list[Array], by_values: Array, by_gradients: tuple[Array, list[Array]] | None
    ) -> list[Array]:
        """A loss's derivatives in the weights and then the biases, from those in the values (networks, N, 1), and
        from those in the gradients, which come with the `sensitivities`.
        """
        depth = len(slopes)
        direct: list[Array | float] = [0.0] * (depth + 1)
        bending: list[Array | float] = [0.0] * depth
        if by_gradients:
            tangent, sensitivities = by_gradients
            for k, (slope, sigmoid) in enumerate(zip(slopes, self.sigmoids, strict=True)):
                direct[k] = tangent.mT @ (sensitivities[k + 1] * slope)
                tangent = tangent @ self.weights[k]
                curvature = (1 - sigmoid) * (sigmoid + slope - self.inputs[k + 1] * sigmoid)
                bending[k] = tangent * sensitivities[k + 1] * curvature
                tangent *= slope
            direct[depth] = tangent.sum(axis=1)[..., None]
        by_weights, by_biases, by_totals = [], [], by_values
        for k in range(depth, -1, -1):
            by_weights.append(self.inputs[k].mT @ by_totals + direct[k])
            by_biases.append(np.ones((1, by_totals.shape[1]), by_totals.dtype) @ by_totals)
            if k:
                back = by_totals * self.weights[k].mT if k == depth else by_totals @ self.weights[k].mT
                by_totals = back * slopes[k - 1] + bending[k - 1]
        return by_weights[::-1] + by_biases[::-1]
