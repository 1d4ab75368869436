# ZeRO-3 shards the optimiser's state, the gradients and the weights. Pass --num_processes for another number of GPUs.
compute_environment: LOCAL_MACHINE
num_machines: 1
mixed_precision: 'no'  # the training config's `precision` sets it
distributed_type: DEEPSPEED
num_processes: 8
deepspeed_config:
  zero_stage: 3
  deepspeed_multinode_launcher: standard
