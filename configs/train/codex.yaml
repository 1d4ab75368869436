# accelerate launch -m codexlab.train codex --model MODEL --data PACKED_TOKENS --out DIR
# The batch size, the run's length, the warm-up and the learning rate are worked out from the model and the data.
objective: codex
