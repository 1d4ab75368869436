# accelerate launch -m codexlab.train codex-679m --data PACKED_TOKENS --out DIR
fresh: {layers: 24, width: 1536, heads: 16}
tokens: 100e9
batch_size: 256
micro_batch_size: 4
optim: {learning_rate: 2.5e-4, warmup_steps: 175}
