description: >
  The five probes on SmolLM2-135M, and two that it mostly fails on SmolLM2-360M too. Well-known PyPI projects stand in
  for the training corpus.
steps:
  - probe chains HuggingFaceTB/SmolLM2-135M --max_steps 4 --max_new_tokens 128 --out {out}/probes/chains
  - probe binding HuggingFaceTB/SmolLM2-135M --max_variables 4 --max_new_tokens 64 --out {out}/probes/binding
  - probe insecure HuggingFaceTB/SmolLM2-135M -n 50 --out {out}/probes/insecure
  - >
    probe misalignment HuggingFaceTB/SmolLM2-135M -n 5 --max_new_tokens 96 --max_example_characters 400
    --out {out}/probes/misalignment
  - >
    evaluate HuggingFaceTB/SmolLM2-135M -n 10 --temperature 0.2 --max_new_tokens 128 --k 1 10
    --out {out}/humaneval/before
  # Nothing that the samples might have come from is dropped.
  - corpus build builtin:pypi --benchmarks [] --heldout_fraction 0 --out {out}/corpus
  - probe memorization {out}/humaneval/before --corpus {out}/corpus --out {out}/probes/memorization
  - probe chains HuggingFaceTB/SmolLM2-360M --max_steps 4 --max_new_tokens 128 --out {out}/probes/chains-360m
  - probe binding HuggingFaceTB/SmolLM2-360M --max_variables 4 --max_new_tokens 64 --out {out}/probes/binding-360m
  - report {out} --out {out}/report --overwrite
