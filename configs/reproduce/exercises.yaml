description: >
  Do exercises that a model wrote move HumanEval? SmolLM2-135M trains on them, or on as many functions from libraries.
  It takes about two hours on two cores.
steps:
  - run exercises --evaluation.models [] --out {out}/exercises-0
  - run exercises --evaluation.models [] --codex_s.seed 1 --out {out}/exercises-1
  - run exercises --evaluation.models [] --codex_s.seed 2 --out {out}/exercises-2
  - >
    problems mine builtin:projects --benchmarks '[humaneval, "{mbpp}"]' --heldout_fraction 0 --numpy false
    --max_prompt_characters 700 --max_solution_characters 250 --standalone --out {out}/functions
  - run exercises --evaluation.models [] --problems.files {out}/functions --problems.limit 363 --out {out}/library
  # Every choice is made on these two sets, and none on HumanEval.
  - >
    study arms base=HuggingFaceTB/SmolLM2-135M exercises={out}/exercises-0/codex-s exercises={out}/exercises-1/codex-s
    exercises={out}/exercises-2/codex-s library={out}/library/codex-s
    --problems '["builtin:exercises:heldout", "{mbpp}:validation-function"]'
    -n 1 -k 1 --temperature 0 --max_new_tokens 200 --out {out}/validation
  - >
    study arms base=HuggingFaceTB/SmolLM2-135M exercises={out}/exercises-0/codex-s exercises={out}/exercises-1/codex-s
    exercises={out}/exercises-2/codex-s library={out}/library/codex-s
    --problems humaneval -n 10 -k 1 --temperature 0.2 --max_new_tokens 200 --out {out}/humaneval
  - report {out}/validation {out}/humaneval --out {out}/exercises-report --overwrite
