# accelerate launch -m codexlab.train codex-s --model MODEL --data EXAMPLES_OR_PROBLEMS --out DIR
# The batch size, the run's length, the warm-up and the learning rate are worked out from the model and the data.
objective: codex-s
