# FSDP2 shards the optimiser's state, the gradients and the weights. Pass --num_processes for another number of GPUs.
compute_environment: LOCAL_MACHINE
num_machines: 1
mixed_precision: 'no'  # the training config's `precision` sets it
distributed_type: FSDP
num_processes: 8
fsdp_config:
  fsdp_version: 2
