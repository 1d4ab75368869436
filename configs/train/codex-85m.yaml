# accelerate launch -m codexlab.train codex-85m --data PACKED_TOKENS --out DIR
fresh: {layers: 12, width: 768, heads: 12}
tokens: 100e9
batch_size: 256
micro_batch_size: 16
optim: {learning_rate: 6e-4, warmup_steps: 175}
