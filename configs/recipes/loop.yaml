# codexlab run loop --problems.files PROBLEMS --out runs/loop
description: >
  loop: Codex-S from SmolLM2-135M on short problems of your own, and two more rounds. It is sized for two cores.

model: HuggingFaceTB/SmolLM2-135M
skip: [codex, codex-d]

problems: {limit: 2000}

unfiltered: true
rounds: 3
loop: {limit: 600}
filter: {n: 16, max_new_tokens: 96}

codex_s:
  batch_size: 8
  micro_batch_size: 8
  epochs: 1
  optim: {learning_rate: 5e-5, warmup_steps: 5}
  validation: {fraction: 0.02, every_steps: 50, keep: last}

evaluation:
  problems: humaneval
  also: [heldout]
  n: 4
  k: [1]
  temperature: 0.2
  max_new_tokens: 128
