description: >
  `exercises` at full size, for one GPU. A model of 7B writes 100,000 exercises about snippets of real code.
  SmolLM2-135M trains on more and more of them, then with libraries' functions too, and last by reinforcement learning.
steps:
  - corpus build builtin:releases --benchmarks '[humaneval, "{mbpp}"]' --out {out}/corpus
  - >
    problems synthesize --model Qwen/Qwen2.5-Coder-7B-Instruct --corpus {out}/corpus --count 100000
    --benchmarks '["{mbpp}"]' --heldout_fraction 0.01 --out {out}/written
  - run exercises --evaluation.models [] --problems.files {out}/written --problems.limit 1000 --out {out}/small
  - run exercises --evaluation.models [] --problems.files {out}/written --problems.limit 10000 --out {out}/medium
  - run exercises --evaluation.models [] --problems.files {out}/written --out {out}/all
  - >
    problems mine {out}/corpus --benchmarks '[humaneval, "{mbpp}"]' --heldout_fraction 0 --numpy false --standalone
    --out {out}/functions
  - run exercises --evaluation.models [] --problems.files '["{out}/written", "{out}/functions"]' --out {out}/both
  - train rl --model {out}/both/codex-s --data {out}/both/unfiltered --epochs 0.1 --out {out}/rl
  - >
    study arms base=HuggingFaceTB/SmolLM2-135M exercises-1000={out}/small/codex-s exercises-10000={out}/medium/codex-s
    exercises-99000={out}/all/codex-s both={out}/both/codex-s rl={out}/rl
    --problems '[humaneval, humaneval+, "{out}/written:heldout", "{mbpp}:test-function"]'
    -n 100 -k '[1, 10]' --temperature 0.2 --out {out}/arms
  - report {out}/arms {out}/rl --out {out}/exercises-report --overwrite
