# Every GPU holds the whole model and optimiser. Pass --num_processes for another number of GPUs.
compute_environment: LOCAL_MACHINE
num_machines: 1
mixed_precision: 'no'  # the training config's `precision` sets it
distributed_type: MULTI_GPU
num_processes: 8
