"""The one cross-validation, for a learner of any kind."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from distridge.models.learner import Fitted, Learner, Map, Validation
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import in_tiles, predicted
from distridge.reductions.rows import Rows
from distridge.training.data import Fold, TrainingData


class Trial(NamedTuple):
    """What a fit to one fold's training rows says at its held-out rows, and how far it misses their gradients,
    squared and for inputs of unit variance.
    """

    predicted: Array
    uncertainty: Array
    gradient_error: Array


def run_trial(learner: Learner, warm: Fitted | None, fold: Fold) -> Trial:
    predictor, test = learner.fit(fold.train, warm).predictor, fold.test
    missed = (
        np.zeros_like(test.x)
        if test.grad is None
        else in_tiles(predictor.gradient, test.x, predictor.width) - test.grad
    )
    gradient_error = np.vecdot(missed, missed * test.known) * fold.train.input_deviation**2
    return Trial(predicted(predictor, test.x), in_tiles(predictor.uncertainty, test.x, predictor.width), gradient_error)


def cross_validate(learner: Learner, data: TrainingData, warm: Fitted | None = None, each: Map = map) -> Validation:
    """The whole learner runs on each fold, with whatever it chooses, so the held-out rows have chosen nothing."""
    if warm and warm.validation:
        return warm.validation
    trial = joined(list(each(partial(run_trial, learner, warm), data.folds)))
    return Validation(held_out_rows(data.folds), trial.predicted, trial.uncertainty)


def held_out_rows(folds: Sequence[Fold]) -> Rows:
    return Rows.join([replace(fold.test, grad=None, has_grad=None) for fold in folds])


def joined(trials: Sequence[Trial]) -> Trial:
    return Trial(*map(np.concatenate, zip(*trials, strict=True)))
