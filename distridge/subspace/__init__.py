"""The matrix C and its eigenpairs: from gradients or values, with intervals, and for wide problems."""
