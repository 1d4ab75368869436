# accelerate launch -m codexlab.train codex-12m --data PACKED_TOKENS --out DIR
fresh: {layers: 4, width: 512, heads: 8}
tokens: 100e9
batch_size: 256
micro_batch_size: 32
optim: {learning_rate: 9.7e-4, warmup_steps: 175}
