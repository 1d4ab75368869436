# codexlab scaling run cpu --out DIR
sources: [builtin:pypi]
vocabulary: {vocab_size: 1024}

sizes: [3500, 6000, 14000, 25000, 55000, 150000, 440000]
token_budgets: [0.5e6, 2e6, 10e6]
architecture: llama
aspect_ratio: 24
head_size: 16
# Muon's best rate hardly changed from 6,000 to 150,000 parameters. For much larger models, add --rate_factors 0.3,1.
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
