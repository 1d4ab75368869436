"""Finding inputs for a function that stands alone, and the faults that each of them catches."""
