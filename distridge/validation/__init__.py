"""How far a model of any kind can be trusted: its error on held-out runs, and what the runs cover."""
