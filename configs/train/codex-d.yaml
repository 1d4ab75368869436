# accelerate launch -m codexlab.train codex-d --model CODEX --data PROBLEMS --out DIR
# The rate is a tenth of Codex's, and training stops when the validation loss plateaus.
objective: codex-d
batch_size: 32
micro_batch_size: 8
epochs: 10
