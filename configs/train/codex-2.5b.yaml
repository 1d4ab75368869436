# accelerate launch -m codexlab.train codex-2.5b --data PACKED_TOKENS --out DIR
fresh: {layers: 32, width: 2560, heads: 32}
tokens: 100e9
batch_size: 512
micro_batch_size: 4
gradient_checkpointing: true
optim: {learning_rate: 1.6e-4, warmup_steps: 175}
