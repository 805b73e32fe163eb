"""Simulators, and the child processes that they run in."""
