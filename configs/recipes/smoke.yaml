description: >
  smoke: a tiny fresh model learns the synthetic chains through all seven stages, offline. It is scored on chains that
  it was never trained on.

fresh: {architecture: llama, layers: 2, width: 96, heads: 4, context_length: 256}
vocabulary: {vocab_size: 512}
sources: [builtin:chains]
corpus: {heldout_fraction: 0.03, near_duplicate_jaccard: null}  # chains are alike by design

codex:
  context_length: 256
  batch_size: 8
  micro_batch_size: 8
  tokens: 1200000
  precision: fp32
  optim: {learning_rate: 4e-3, warmup_steps: 40}

problems:
  chains: {count: 400, max_steps: 4}

filter: {n: 16, max_new_tokens: 160, precision: fp32}

codex_s: &fine_tuning
  context_length: 256
  batch_size: 16
  micro_batch_size: 16
  epochs: 6
  precision: fp32
  optim: {warmup_steps: 10}
codex_d: *fine_tuning

evaluation:
  chains: {count: 60, min_steps: 2, max_steps: 3, split: test}
  n: 10
  k: [1, 10]
  temperature: 0.2
  max_new_tokens: 128
  precision: fp32
