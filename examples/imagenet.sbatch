#!/bin/bash
# Trains on several nodes, and saves before each time limit or pre-emption until the run is done:
#   sbatch imagenet.sbatch supdcl2048-in1k --data /data/imagenet --out /shared/runs/supdcl2048
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=64
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Five minutes before the limit, ask the ranks to save and stop.
trap 'out_of_time=1; scancel --signal=TERM "$SLURM_JOB_ID"' USR1
# On pre-emption SLURM signals the ranks and requeues the job. They die when this script ends.
trap : TERM
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=240

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
# Some versions of srun do not inherit --cpus-per-task, and would leave the loaders one core.
srun ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} \
    python -m trunkhub.torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node=gpu \
    --rdzv-backend=c10d --rdzv-endpoint="$first_node:${PORT:-29500}" --rdzv-id="$SLURM_JOB_ID" \
    -m trunkhub_cli train "$@" &
job=$!

# A signal ends a wait early.
while wait "$job"; status=$?; kill -0 "$job" 2> /dev/null; do :; done
if [[ -n $out_of_time ]]; then
    scontrol requeue "$SLURM_JOB_ID"
    exit
fi
exit "$status"
