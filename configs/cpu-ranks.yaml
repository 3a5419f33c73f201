# Two CPU processes over gloo. Accelerate starts several processes only in its MULTI_GPU mode, so a variable selects the CPU:
#   ACCELERATE_USE_CPU=true OMP_NUM_THREADS=1 accelerate launch --config_file configs/cpu-ranks.yaml run_pretraining.py ...
# Also set TORCH_ELASTIC_SHUTDOWN_TIMEOUT=280 in the environment, because this file cannot.
# Without it, the ranks have only 30 seconds to save after SIGTERM.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
main_process_ip: 127.0.0.1
mixed_precision: "no"
use_cpu: false
