"""Running shards of work on this machine, or on a Ray or Slurm cluster."""
