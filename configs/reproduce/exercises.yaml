description: >
  Do exercises that a model wrote move HumanEval? SmolLM2-135M trains on them, on as many functions from libraries, or
  on both, and then by reinforcement learning. It takes an estimated four hours on two cores.
steps:
  - run exercises --evaluation.models [] --problems.limit 90 --out {out}/exercises-90
  - run exercises --evaluation.models [] --problems.limit 180 --out {out}/exercises-180
  - run exercises --evaluation.models [] --out {out}/exercises
  - run exercises --evaluation.models [] --codex_s.seed 1 --out {out}/exercises-seed1
  - run exercises --evaluation.models [] --codex_s.seed 2 --out {out}/exercises-seed2
  - >
    problems mine builtin:projects --benchmarks '[humaneval, "{mbpp}"]' --heldout_fraction 0 --numpy false
    --max_prompt_characters 700 --max_solution_characters 250 --standalone --out {out}/functions
  - run exercises --evaluation.models [] --problems.files {out}/functions --problems.limit 363 --out {out}/library
  - >
    run exercises --evaluation.models [] --problems.files '[builtin:exercises:train, "{out}/library/unfiltered"]'
    --out {out}/both
  # Of the arms above, `both` scored best on the validation sets.
  - >
    train rl --model {out}/both/codex-s --data {out}/both/unfiltered --epochs 0.25 --validation.fraction 0
    --out {out}/rl
  # Every choice is made on these two sets, and none on HumanEval.
  - >
    study arms base=HuggingFaceTB/SmolLM2-135M exercises-90={out}/exercises-90/codex-s
    exercises-180={out}/exercises-180/codex-s exercises-363={out}/exercises/codex-s
    exercises-363={out}/exercises-seed1/codex-s exercises-363={out}/exercises-seed2/codex-s
    library={out}/library/codex-s both={out}/both/codex-s rl={out}/rl
    --problems '["builtin:exercises:heldout", "{mbpp}:validation-function"]'
    -n 1 -k 1 --temperature 0 --max_new_tokens 200 --out {out}/validation
  - >
    study arms base=HuggingFaceTB/SmolLM2-135M exercises-90={out}/exercises-90/codex-s
    exercises-180={out}/exercises-180/codex-s exercises-363={out}/exercises/codex-s
    exercises-363={out}/exercises-seed1/codex-s exercises-363={out}/exercises-seed2/codex-s
    library={out}/library/codex-s both={out}/both/codex-s rl={out}/rl
    --problems humaneval -n 10 -k 1 --temperature 0.2 --max_new_tokens 200 --out {out}/humaneval
  - report {out}/validation {out}/humaneval {out}/rl --out {out}/exercises-report --overwrite
