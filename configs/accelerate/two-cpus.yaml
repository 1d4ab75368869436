# DDP on two CPU processes. Only this type makes the launcher start both; on a machine with GPUs,
# set ACCELERATE_USE_CPU=true too.
compute_environment: LOCAL_MACHINE
num_machines: 1
mixed_precision: 'no'  # the training config's `precision` sets it
distributed_type: MULTI_GPU
num_processes: 2
