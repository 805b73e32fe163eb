"""What the public calls return: the active subspace, the model and its report."""
