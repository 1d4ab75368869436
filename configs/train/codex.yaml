# accelerate launch -m codexlab.train codex --model MODEL --data PACKED_TOKENS --out DIR
# The optimiser, the schedule and the rate for the model's size are the paper's by default.
objective: codex
batch_size: 256   # half a million tokens at a context of 2,048
micro_batch_size: 4
