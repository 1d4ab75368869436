"""What holds the weights and the optimiser: one device, DDP or ZeRO."""
