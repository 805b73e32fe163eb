"""What the runs so far say of an output, and of where runs fail. Every goal chooses its points by these."""
