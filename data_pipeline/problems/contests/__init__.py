"""Published problem sets as candidates for training."""
