"""Devices, launches and process groups; the executors that run shards."""
