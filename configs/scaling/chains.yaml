# Tiny models pass the synthetic chains, so this sweep shows pass@k against size in minutes:
#   codexlab scaling run chains --out runs/sweep
#   codexlab problems chains --split test --min_steps 2 --count 100 --out runs/chains
#   codexlab scaling evaluate runs/sweep --problems runs/chains -n 10 --temperature 0.2,0.8 --max_new_tokens 128 \
#     --out runs/rates
sources: [builtin:chains]
corpus: {heldout_fraction: 0.03, near_duplicate_jaccard: null}  # chains are alike by design
vocabulary: {vocab_size: 512}

sizes: [3500, 6000, 14000, 25000, 55000, 150000]
token_budgets: [1.2e6]
architecture: llama
aspect_ratio: 24
head_size: 16
learning_rate: 5.5e-3
rate_exponent: 0.35

training:
  context_length: 256
  batch_size: 8
  micro_batch_size: 8
  precision: fp32
  optim: {warmup_steps: 40}
  validation: {every_steps: 100000}  # validate only before and after training
