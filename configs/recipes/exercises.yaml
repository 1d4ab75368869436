# codexlab run exercises --out runs/exercises
description: >
  exercises: Codex-S from SmolLM2-135M on the packaged exercises, which a model wrote. It is sized for two cores.

model: HuggingFaceTB/SmolLM2-135M
skip: [codex, codex-d]

problems:
  files: [builtin:exercises:train]

# The starting model solves too few of the exercises to filter them.
unfiltered: true

evaluation:
  problems: humaneval
  n: 10
  k: [1]
  temperature: 0.2
  max_new_tokens: 200
