"""What must not reach a corpus, a dataset or a model: secrets, personal values, other licences and test sets."""
