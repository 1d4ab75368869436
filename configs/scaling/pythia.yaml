# codexlab scaling run pythia --out DIR
# Pythia was trained on the Pile, of 2020. All these projects began later, and the held-out ones are not trained on.
models: [EleutherAI/pythia-14m, EleutherAI/pythia-31m, EleutherAI/pythia-70m, EleutherAI/pythia-160m, EleutherAI/pythia-410m]
sources: [builtin:recent]
corpus: {heldout_fraction: 0.3}

token_budgets: [16384, 65536]
random_start: true
heldout_pieces: 96

training:
  context_length: 256
  batch_size: 4
  optim: {schedule: wsd, warmup_steps: 4}
  validation: {max_sequences: 8, every_steps: 100000}  # the fit takes heldout_pieces instead
