"""Campaigns with a goal: one loop, and a proposer for each goal."""
