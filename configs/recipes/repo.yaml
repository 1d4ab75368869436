# codexlab run repo --sources MY_REPOSITORY --out runs/repo
description: >
  repo: fine-tune a model on one repository, and measure it before and after on files that it is not trained on.

model: HuggingFaceTB/SmolLM2-135M
# One repository is too little to learn new whitespace tokens from.
skip: [tokenizer, codex-s]

corpus: {heldout_fraction: 0.1}

# The batch size, the run's length, the warm-up and the learning rate are worked out from the model and the repository.
codex:
  context_length: 1024
  validation: {max_sequences: 16}
