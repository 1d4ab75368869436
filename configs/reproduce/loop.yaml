description: >
  Does training on verified problems make SmolLM2-135M better at writing functions? Six arms, scored on held-out
  projects, HumanEval and MBPP's test split. It takes about six hours on two cores.
steps:
  - >
    corpus build builtin:releases --benchmarks '[humaneval, "{mbpp}:test"]' --heldout_fraction 0.2 --out {out}/corpus
  # The problems of the corpus's held-out projects are held out.
  - >
    problems mine {out}/corpus --benchmarks '[humaneval, "{mbpp}:test"]' --heldout_fraction 0 --numpy false
    --max_prompt_characters 700 --max_solution_characters 250 --standalone --trivial --weak_tests --max_tests 10
    --out {out}/mined
  # This run's first round also serves as the first seed of the unfiltered arm.
  - run loop --problems.files {out}/mined --evaluation.models [] --out {out}/rounds
  - >
    run loop --problems.files {out}/rounds/unfiltered --evaluation.models [] --rounds 1 --codex_s.seed 1
    --out {out}/seed-1
  - >
    run loop --problems.files {out}/rounds/unfiltered --evaluation.models [] --rounds 1 --codex_s.seed 2
    --out {out}/seed-2
  - >
    run loop --problems.files {out}/rounds/unfiltered --evaluation.models [] --rounds 1 --unfiltered false
    --filter.stop_at_first_pass --out {out}/filtered
  - >
    run loop --problems.files '["{out}/rounds/unfiltered", "{mbpp}"]' --problems.limit null --evaluation.models []
    --corpus.benchmarks '[humaneval, "{mbpp}:test"]' --rounds 1 --out {out}/with-mbpp
  - corpus pack {out}/corpus --tokenizer HuggingFaceTB/SmolLM2-135M --out {out}/tokens
  # As many tokens as the unfiltered arm reads, with its prompts.
  - >
    train codex --model HuggingFaceTB/SmolLM2-135M --data {out}/tokens --tokens 251904 --context_length 512
    --batch_size 4 --optim.learning_rate 2e-5 --optim.warmup_steps 5 --validation.max_sequences 8
    --validation.every_steps 64 --out {out}/plain
  - >
    study arms base=HuggingFaceTB/SmolLM2-135M plain={out}/plain unfiltered={out}/rounds/codex-s
    unfiltered={out}/seed-1/codex-s unfiltered={out}/seed-2/codex-s filtered={out}/filtered/codex-s
    rounds={out}/rounds/round-3/codex-s with-mbpp={out}/with-mbpp/codex-s
    --problems '["{out}/rounds/problems:heldout", humaneval, "{mbpp}:test-function"]'
    --against '[base, plain, unfiltered]' -n 4 -k 1 --temperature 0.2 --max_new_tokens 128 --out {out}/arms
  - report {out}/arms --out {out}/arms-report --overwrite
