description: >
  From one Codex-S, which is the best use of half an hour of one core: more passes over the references, more rounds, or
  reinforcement learning? Scored on held-out projects, HumanEval and MBPP's test split. It takes about three hours on
  two cores.
steps:
  - >
    corpus build builtin:releases --benchmarks '[humaneval, "{mbpp}:test"]' --heldout_fraction 0.2 --out {out}/corpus
  # The problems of the corpus's held-out projects are held out.
  - >
    problems mine {out}/corpus --benchmarks '[humaneval, "{mbpp}:test"]' --heldout_fraction 0 --numpy false
    --max_prompt_characters 700 --max_solution_characters 250 --standalone --trivial --out {out}/mined
  # This run's first round is the Codex-S that every arm starts from.
  - run loop --problems.files {out}/mined --evaluation.models [] --out {out}/rounds
  # Its first round is the same again, and the later rounds draw other samples.
  - run loop --problems.files {out}/mined --evaluation.models [] --filter.seed 1 --out {out}/rounds-1
  # The epochs of these two arms were set to take about as long as the two further rounds.
  - >
    train codex-s --model {out}/rounds/codex-s --data {out}/rounds/unfiltered --epochs 1.75 --batch_size 8
    --micro_batch_size 8 --optim.learning_rate 1e-5 --optim.warmup_steps 5 --validation.fraction 0 --out {out}/passes
  - >
    train rl --model {out}/rounds/codex-s --data {out}/rounds/unfiltered --epochs 0.24 --validation.fraction 0
    --out {out}/rl
  - >
    train rl --model {out}/rounds/codex-s --data {out}/rounds/unfiltered --epochs 0.24 --validation.fraction 0
    --seed 1 --out {out}/rl-1
  # int8 is for a CPU. On a GPU, copy this file and leave the precision out.
  - >
    study arms start={out}/rounds/codex-s passes={out}/passes rounds={out}/rounds/round-3/codex-s
    rounds={out}/rounds-1/round-3/codex-s rl={out}/rl rl={out}/rl-1
    --problems '["{out}/rounds/problems:heldout", humaneval, "{mbpp}:test-function"]'
    --against '[start, passes, rounds]' -n 10 -k '[1, 10]' --max_new_tokens 128 --precision int8 --out {out}/arms
  - report {out}/arms {out}/rl --out {out}/arms-report --overwrite
