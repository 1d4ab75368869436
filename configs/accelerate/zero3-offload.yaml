# As zero3, with the optimiser's state and the weights in the host's memory.
# Pass --num_processes for another number of GPUs.
compute_environment: LOCAL_MACHINE
num_machines: 1
mixed_precision: 'no'  # the training config's `precision` sets it
distributed_type: DEEPSPEED
num_processes: 8
deepspeed_config:
  zero_stage: 3
  offload_optimizer_device: cpu
  offload_param_device: cpu
  deepspeed_multinode_launcher: standard
