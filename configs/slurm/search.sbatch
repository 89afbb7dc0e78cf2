#!/usr/bin/env bash
# A search on one node that requeues itself until it is done. Arguments go to `ropesearch search` or,
# after the word `validate`, to that command:
#
#   sbatch configs/slurm/search.sbatch --config configs/search/llama-3-8b-128k.ini --data books/ --out run/
#
# Options of sbatch, given before the script, replace these. ROPESEARCH names the program.
#SBATCH --job-name=ropesearch
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
# All of each node's memory: kept contexts that do not fit a GPU are pinned there, and --exclusive
# alone grants only the default.
#SBATCH --mem=0
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

job=search
if [[ ${1:-} == search || ${1:-} == validate ]]; then
  job=$1
  shift
fi
# The warning reaches the tasks of srun, which finish their passes, write the outputs and exit 75.
srun "${ROPESEARCH:-ropesearch}" "$job" "$@"
status=$?
# The bound ends a job whose time limit leaves no room for a pass.
if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < 100)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
