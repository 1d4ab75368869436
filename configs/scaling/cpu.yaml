# codexlab scaling run cpu --out DIR
sources: [builtin:pypi]
vocabulary: {vocab_size: 1024}

sizes: [3500, 6000, 14000, 25000, 55000, 150000, 440000]
token_budgets: [0.5e6, 2e6, 10e6]
architecture: llama
aspect_ratio: 24
head_size: 16
# Fitted to the best of three learning rates at 3,500, 25,000 and 440,000 parameters.
learning_rate: 5.5e-3
rate_exponent: 0.35

training:
  context_length: 128
  batch_size: 16
  micro_batch_size: 16
  precision: fp32
  checkpoint_minutes: 1
  optim: {warmup_steps: 100}
  validation: {max_sequences: 2048, every_steps: 100000}  # validate only before and after training
