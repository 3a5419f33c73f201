# One machine with 8 GPUs. Pass --bf16 or --fp16 to the script.
# Also set TORCH_ELASTIC_SHUTDOWN_TIMEOUT=280 in the environment, because this file cannot.
# Without it, the ranks have only 30 seconds to save after SIGTERM.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8
gpu_ids: all
mixed_precision: "no"
use_cpu: false
