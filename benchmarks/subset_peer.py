"""OpenTURNS's subset sampling of an event in standard normal inputs. This runs in the peers' own environment.

`NAME INPUTS SEEDS SIZE` prints, as JSON, each seed's probability and runs, with SIZE runs for each level.
"""

import json
import sys

import limit_states
import numpy as np
import openturns as ot


def subset_sampling(name, inputs, seed, size):
    function = getattr(limit_states, name)
    model = ot.PythonFunction(inputs, 1, func_sample=lambda x: function(np.array(x).T)[:, None])
    output = ot.CompositeRandomVector(model, ot.RandomVector(ot.Normal(inputs)))
    ot.RandomGenerator.SetSeed(seed)
    sampler = ot.SubsetSampling(ot.ThresholdEvent(output, ot.Less(), 0.0))
    sampler.setBlockSize(size)
    sampler.setMaximumOuterSampling(1)
    sampler.run()
    return sampler.getResult().getProbabilityEstimate(), model.getEvaluationCallsNumber()


if __name__ == "__main__":
    inputs, seeds, size = map(int, sys.argv[2:])
    print(json.dumps([subset_sampling(sys.argv[1], inputs, seed, size) for seed in range(seeds)]))
