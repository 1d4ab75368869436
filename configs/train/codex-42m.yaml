# accelerate launch -m codexlab.train codex-42m --data PACKED_TOKENS --out DIR
fresh: {layers: 6, width: 768, heads: 12}
tokens: 100e9
batch_size: 256
micro_batch_size: 16
optim: {learning_rate: 7.9e-4, warmup_steps: 175}
