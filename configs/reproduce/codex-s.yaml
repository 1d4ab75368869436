description: >
  SmolLM2-135M before and after Codex-S on traced problems, as paired differences on HumanEval and on the problems of
  held-out projects. The problems are not filtered by pass rate: that would take many hours on two cores.
steps:
  - problems trace builtin:projects --out {out}/problems
  # bf16 is quick only on a GPU, or on a processor that has it. Elsewhere, copy this file and use fp32.
  - >
    train codex-s --model HuggingFaceTB/SmolLM2-135M --data {out}/problems --context_length 384 --batch_size 16
    --epochs 2 --optim.warmup_steps 10 --validation.every_steps 16 --precision bf16 --out {out}/codex-s
  - >
    evaluate HuggingFaceTB/SmolLM2-135M -n 10 --temperature 0.2 --max_new_tokens 128 --k 1 10
    --out {out}/humaneval/before
  - evaluate {out}/codex-s -n 10 --temperature 0.2 --max_new_tokens 128 --k 1 10 --out {out}/humaneval/after
  - compare {out}/humaneval/before {out}/humaneval/after --out {out}/humaneval/difference
  - >
    evaluate HuggingFaceTB/SmolLM2-135M --problems {out}/problems:heldout -n 10 --temperature 0.2 --max_new_tokens 128
    --k 1 10 --out {out}/heldout/before
  - >
    evaluate {out}/codex-s --problems {out}/problems:heldout -n 10 --temperature 0.2 --max_new_tokens 128
    --k 1 10 --out {out}/heldout/after
  - compare {out}/heldout/before {out}/heldout/after --out {out}/heldout/difference
  - report {out} --out {out}/report --overwrite
