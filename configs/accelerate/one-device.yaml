# One GPU, or the CPU where there is none.
compute_environment: LOCAL_MACHINE
num_machines: 1
mixed_precision: 'no'  # the training config's `precision` sets it
distributed_type: 'NO'
num_processes: 1
