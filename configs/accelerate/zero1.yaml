# ZeRO-1 shards the optimiser's state. Pass --num_processes for another number of GPUs.
compute_environment: LOCAL_MACHINE
num_machines: 1
mixed_precision: 'no'  # the training config's `precision` sets it
distributed_type: DEEPSPEED
num_processes: 8
deepspeed_config:
  zero_stage: 1
  deepspeed_multinode_launcher: standard
