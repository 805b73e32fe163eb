"""This folder is put on the PYTHONPATH of simulators, so it holds nothing else."""
