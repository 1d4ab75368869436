# accelerate launch -m codexlab.train codex-25m --data PACKED_TOKENS --out DIR
fresh: {layers: 8, width: 512, heads: 8}
tokens: 100e9
batch_size: 256
micro_batch_size: 32
optim: {learning_rate: 8.6e-4, warmup_steps: 175}
