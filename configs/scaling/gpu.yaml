# codexlab scaling run gpu --sources YOUR_CORPUS --out DIR
# Meant for under an hour on one H100. Its last four sizes are the paper's smallest. Give it 1.5 GB of Python or more.
tokenizer: openai-community/gpt2
sizes: [1.3e6, 3e6, 6e6, 12e6, 25e6, 42e6, 85e6]
token_budgets: [50e6, 120e6, 300e6]
architecture: llama
training:
  context_length: 1024
  batch_size: 64
  micro_batch_size: 64
  optim: {schedule: wsd, warmup_steps: 100}
  validation: {max_sequences: 1024, every_steps: 100000}  # validate only before and after training
