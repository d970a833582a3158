#!/bin/bash
# Trains under Slurm for as many allocations as it takes:
#   sbatch [--nodes=N --ntasks-per-node=K --time=T] train.sbatch RUN_DIR PROGRAM [ARGUMENT...]
#
#SBATCH --job-name=convoy
#SBATCH --requeue
#SBATCH --open-mode=append
# Slurm warns this script before the time limit. Leave time for a save; it may warn a minute early.
#SBATCH --signal=B:USR1@300

run_dir=$1
shift

# Hosts and ranks come from the allocation. In the background, since bash runs no trap during a
# command in the foreground.
convoy run --run-dir "$run_dir" --grace 240 -- "$@" &
launcher=$!
trap 'kill -USR1 "$launcher"; trapped=1; warned=1' USR1
# scancel and Slurm's own preemption send SIGTERM. Then Slurm decides whether the job comes back.
trap 'kill -TERM "$launcher"; trapped=1' TERM

# A trap ends the wait early.
while trapped=0; wait "$launcher"; status=$?; ((trapped)); do :; done

# 1 after a warning is a failure during the last save, which the next allocation recovers from.
if (((status == 75 || status == 1) && ${warned:-0})); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
