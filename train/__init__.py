"""Training for Codex, Codex-S, Codex-D and reinforcement learning, in one loop.

Begin with trainer.py, the loop, and objectives.py, what sets the four apart. A run passes through:

    stage.py      `train_model`, the entry point, with config.py for its settings
    run.py        claims the output folder, and takes the steps below
    plan.py       loads the model (start.py) and the data (data/), and fills in unset settings (defaults.py)
    build.py      hands the trainer its batches (data/loader.py), its loss (losses.py) and its engine (engines/)
    trainer.py    takes the steps, with validation.py, checkpoints.py and metrics.py
    saving.py     writes the model, with its card.py and lineage.py

rl/ holds the batches and the loss of reinforcement learning.
measuring.py is the `loss` command, which measures a model without training it.
"""
