#!/bin/bash
# Parse the paper's corpus on 16 machines that share a file system: sbatch configs/prepare.slurm
# Run `vlgbert setup --recipe paper` first, where there is a network.
#SBATCH --job-name=vlgbert-prepare
#SBATCH --array=0-15
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=12:00:00
set -euo pipefail
source .venv/bin/activate
export HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1

vlgbert prepare --output_dir runs/corpus \
    --dataset_name wikimedia/wikipedia:20231101.en bookcorpus/bookcorpus@refs/convert/parquet \
    --num_proc "$SLURM_CPUS_PER_TASK" --num_machines "$SLURM_ARRAY_TASK_COUNT" --machine_index "$SLURM_ARRAY_TASK_ID"
