"""Campaigns with a goal. The modules here are the one loop, and `emulators` has the models that the goals share.

Each goal is a package, with its public call in `__init__` and its `Proposer` in `proposer`.
"""
