description: GPT-Neo 125M on all of HumanEval, for comparison with the paper's 0.75% pass@1 and 1.88% pass@10.
steps:
  - evaluate EleutherAI/gpt-neo-125m -n 20 --temperature 0.2 0.8 --k 1 10 --out {out}/gpt-neo
  - report {out} --out {out}/report --overwrite
