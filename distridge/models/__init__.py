"""The kinds of model. Each is a learner, which gives a predictor."""
