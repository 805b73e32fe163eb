"""Runs made ready for learning: their survey, which belong together, and their folds."""
