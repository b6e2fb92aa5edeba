#!/bin/bash
# sbatch deploy/slurm.sbatch --out DIR [other flags of ndl-coord up]
#
# The coordinator runs on the first node, and a worker on each. A requeued job resumes from DIR.
#SBATCH --job-name=ndl
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Two minutes before the time limit, this script alone gets SIGTERM.
#SBATCH --signal=B:TERM@120
set -eu

# The workers inherit the token, so no home folder need be shared.
NDL_TOKEN=$(ndl-coord token)
export NDL_TOKEN

# Three ports of its own for each job, since jobs may share a node.
address=$(hostname):$((10000 + SLURM_JOB_ID % 3000 * 3))

ndl-coord up --listen "0.0.0.0:${address#*:}" --advertise "${address%:*}" --workers "$SLURM_JOB_NUM_NODES" "$@" &
coordinator=$!
trap 'kill -TERM $coordinator' TERM

# The run goes on when a worker or its node fails.
srun --no-kill --kill-on-bad-exit=0 --wait=0 ndl-worker --coordinator "$address" &

# The first wait also ends on SIGTERM, while the coordinator is still saving.
wait $coordinator || wait $coordinator
