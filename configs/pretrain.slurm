#!/bin/bash
# The paper's run on one machine with 8 GPUs: sbatch configs/pretrain.slurm
# Slurm sends SIGTERM before the time limit, and the run then saves a checkpoint. Submit the job again to resume.
#SBATCH --job-name=vlgbert-pretrain
#SBATCH --nodes=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=48:00:00
#SBATCH --signal=B:TERM@300
set -euo pipefail
source .venv/bin/activate
export HF_HUB_OFFLINE=1
# The launcher would otherwise kill the ranks 30 seconds after SIGTERM, perhaps in the middle of saving.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=280

exec accelerate launch --config_file configs/8-gpus.yaml run_pretraining.py \
    --recipe paper --train_file runs/corpus --bf16 --dataloader_num_workers 3 --output_dir runs/paper
