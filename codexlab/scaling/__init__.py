"""The loss power law: a ladder of sizes, its runs and the fits."""
