"""Output folders, their manifests and fingerprints, and the files of corpora and token shards."""
