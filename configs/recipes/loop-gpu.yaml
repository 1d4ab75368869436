# codexlab run loop-gpu --out runs/loop-gpu
description: >
  loop-gpu: `loop` at full size, for one GPU. SmolLM2-360M learns from every packaged project's problems, and then in
  three more rounds with the paper's 100 samples a problem.

model: HuggingFaceTB/SmolLM2-360M
skip: [codex, codex-d]

problems:
  projects: [builtin:everything]

unfiltered: true
rounds: 4
filter: {n: 100}

codex_s:
  batch_size: 32
  micro_batch_size: 16
  epochs: 2
  optim: {learning_rate: 5e-5, warmup_steps: 20}
  validation: {fraction: 0.02, keep: last}

evaluation:
  problems: humaneval
  also: [heldout, mbpp-function]
  n: 100
  temperature: [0.2, 0.8]
