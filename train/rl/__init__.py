"""Reinforcement learning from the tests: the source of batches and the loss that `train rl` hands to the trainer.

A *group* is `rl.n` samples of one problem. It is *useful* if some of them pass and some fail. A step passes through:

    batches.py      draws groups until it has enough useful ones, and shares those among the processes
    curriculum.py   chooses the problems, by their running pass rates
    groups.py       samples and grades a group, and gives each sample its advantage
    layout.py       lays the samples out as prefix trees, so that the model reads a prompt once
    loss.py         the policy gradient, averaged over the step's tokens
    stalls.py       ends a run that has nothing to learn from
"""
