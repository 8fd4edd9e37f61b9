#!/bin/bash
# Trains on several nodes, and requeues itself before each time limit until the run is done:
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
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=240

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node="$SLURM_GPUS_PER_NODE" \
    --rdzv-backend=c10d --rdzv-endpoint="$first_node:${PORT:-29500}" --rdzv-id="$SLURM_JOB_ID" \
    -m trunkhub_cli train "$@" &
job=$!

wait "$job"
status=$?
if [[ -n $out_of_time ]]; then
    wait "$job"  # the signal ended the first wait early
    scontrol requeue "$SLURM_JOB_ID"
    exit
fi
exit "$status"
