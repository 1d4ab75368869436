# codexlab scaling run paper --sources YOUR_CORPUS --out DIR
# The paper's eight sizes, learning rates and token budget. The paper's models started from GPT-3's weights; these
# start from random weights.
# The sweep uses one machine's GPUs, with ZeRO for the sizes that need it. --dry_run --devices 8 lists the plan.
tokenizer: openai-community/gpt2
sizes: [12e6, 25e6, 42e6, 85e6, 300e6, 679e6, 2.5e9, 12e9]
token_budgets: [100e9]
training:
  batch_size: 256
  micro_batch_size: 4
  optim: {warmup_steps: 175}
