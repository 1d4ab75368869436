"""From a user's files to the batches of a step."""
