"""Nucleus sampling, built for many samples of each prompt.

A local model samples through these modules, from the top down:

    stage.py          the `sample` command: finds the samples that a folder lacks, and stores them
    sampler.py        loads the model, chooses a decoder and sizes the batch
    trials.py         finds whether the fast decoder gives the model's own logits, and with which kernel
    scheduler.py      continuous batching: prefill, decode, fork and stop
    drawing.py        draws tokens from logits, with nucleus.py
    shared_prefix.py  the fast decoder, with kv_cache.py (the KV cache) and layout.py (its attention metadata)
    decoder.py        the decoders' interface, and the decoder that works with any model

`server/` samples from an OpenAI-compatible server instead.
"""
