# accelerate launch -m codexlab.train codex-d --model MODEL --data PROBLEMS --out DIR
# The batch size, the run's length, the warm-up and the learning rate are worked out from the model and the data.
objective: codex-d
