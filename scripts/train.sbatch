#!/usr/bin/env bash
# Training on several machines under ZeRO-3. From the clone, with its environment active:
#
#   sbatch --nodes 8 scripts/train.sbatch codex-12b --data /shared/tokens --out /shared/codex-12b
#
# --out must be on a file system that all the machines share. Submit the same line again to go on from a checkpoint.
#SBATCH --job-name=codexlab
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail

launcher="${LAUNCHER:-configs/accelerate/zero3.yaml}"
first_node="$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)"

# Each machine's rank is known only once srun has started its task.
srun --kill-on-bad-exit bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' launch \
  --config_file "$launcher" \
  --num_machines "$SLURM_JOB_NUM_NODES" \
  --num_processes "$((SLURM_JOB_NUM_NODES * SLURM_GPUS_ON_NODE))" \
  --main_process_ip "$first_node" \
  --main_process_port "${PORT:-29500}" \
  -m codexlab.train "$@"
