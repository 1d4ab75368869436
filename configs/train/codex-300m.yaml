# accelerate launch -m codexlab.train codex-300m --data PACKED_TOKENS --out DIR
fresh: {layers: 24, width: 1024, heads: 16}
tokens: 100e9
batch_size: 256
micro_batch_size: 8
optim: {learning_rate: 3e-4, warmup_steps: 175}
