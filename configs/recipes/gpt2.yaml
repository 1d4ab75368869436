# codexlab run gpt2 --sources CORPUS --problems.projects '[project_a, project_b]' --out runs/gpt2
description: >
  gpt2: the paper's settings on GPT-2, for GPUs and a corpus of your own.

model: openai-community/gpt2

codex:
  context_length: 1024   # GPT-2's maximum; the paper's models have 2,048
  batch_size: 512        # half a million tokens a step, as for a GPT-3 of this size
  micro_batch_size: 8
  tokens: 100000000000
  epochs: 4              # not from the paper: without it, a small corpus is repeated until the tokens are spent
  optim: {learning_rate: 6e-4, warmup_steps: 175}
  validation: {every_steps: 1000}

filter: {n: 100, temperature: 0.8}

# As in the paper: a tenth of Codex's learning rate on the same schedule, until the validation loss plateaus.
# The paper gives no batch size or number of epochs.
codex_s: &fine_tuning
  context_length: 1024
  batch_size: 32
  micro_batch_size: 8
  epochs: 10
  optim: {learning_rate: 6e-5, warmup_steps: 175}
codex_d: *fine_tuning

evaluation:
  problems: humaneval
  n: 200
  temperature: [0.2, 0.8]
