"""What holds the weights and the optimiser: the `Engine` protocol, and its implementations for DDP and ZeRO."""
