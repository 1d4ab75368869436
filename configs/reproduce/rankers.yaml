description: >
  The rankers on the samples of Codex-S, and the docstrings of a Codex-D. Run `reproduce codex-s` first, with the same
  --out.
steps:
  - >
    train codex-d --model HuggingFaceTB/SmolLM2-135M --data {out}/problems --context_length 256 --batch_size 16
    --epochs 1 --optim.warmup_steps 5 --validation.every_steps 16 --precision bf16 --out {out}/codex-d
  - evaluate {out}/codex-s -n 20 --temperature 0.8 --max_new_tokens 128 --k 1 10 --out {out}/humaneval/after-t0.8
  - rank {out}/humaneval/after-t0.8 --codex_d {out}/codex-d --out {out}/humaneval/ranking
  - describe {out}/codex-d --limit 60 -n 3 --max_new_tokens 100 --out {out}/docstrings/written
  - >
    describe proxy {out}/docstrings/written --model {out}/codex-s --k 1 3 --max_new_tokens 128
    --out {out}/docstrings/proxy
  - report {out} --out {out}/report --overwrite
