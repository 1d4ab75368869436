# DDP on two CPU processes. accelerate starts both only with the type MULTI_GPU. On a machine with GPUs,
# set ACCELERATE_USE_CPU=true too.
compute_environment: LOCAL_MACHINE
num_machines: 1
mixed_precision: 'no'  # the training config's `precision` sets it
distributed_type: MULTI_GPU
num_processes: 2
