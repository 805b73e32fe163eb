#!/usr/bin/env bash
# A whole study in one allocation. In the folder of study.toml: sbatch allocation.sh
# Submitting it again resumes the campaign.
#SBATCH --job-name=distridge
#SBATCH --ntasks=34
#SBATCH --time=04:00:00
set -euo pipefail

# Two of the ranks are the scheduler and the command itself.
on_ranks() {
    mpiexec -n "$SLURM_NTASKS" distridge "$@" --mpi --interface "${INTERFACE:-ib0}"
}

on_ranks run study.toml runs.zarr
on_ranks fit runs.zarr --save model.zarr --overwrite
