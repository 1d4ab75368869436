# codexlab scaling run pythia-gpu --sources YOUR_CORPUS --out DIR
# From 70M up, these have about the non-embedding sizes of the paper's 25M, 85M, 300M, 679M and 2.5B. Give it 4 GB or
# more of Python that was written after 2020, since Pythia may have been trained on anything older.
models: [EleutherAI/pythia-70m, EleutherAI/pythia-160m, EleutherAI/pythia-410m, EleutherAI/pythia-1b, EleutherAI/pythia-2.8b]
token_budgets: [60e6, 250e6, 1e9]
random_start: true
heldout_pieces: 2048

training:
  context_length: 2048
  batch_size: 64
  optim: {schedule: wsd, warmup_steps: 175}
  validation: {max_sequences: 256}
