# codexlab scaling run cpu-grid --out DIR
# The sizes and learning rates of `cpu`, with three seeds and longer budgets. The largest size is three times the next,
# so `largest` in fit.json shows how well the law predicts a model three times as large as any that it was fitted on.
sources: [builtin:pypi]
vocabulary: {vocab_size: 1024}

sizes: [3500, 6000, 14000, 25000, 55000, 150000, 440000]
token_budgets: [1e6, 4e6, 16e6]
seeds: [0, 1, 2]
architecture: llama
aspect_ratio: 24
head_size: 16
learning_rate: 1.2e-2
rate_exponent: 0

training:
  context_length: 128
  batch_size: 16
  micro_batch_size: 16
  precision: fp32
  checkpoint_minutes: 1
  optim: {optimizer: muon, schedule: wsd, warmup_steps: 100}
  validation: {max_sequences: 2048, every_steps: 100000}  # validate only before and after training
