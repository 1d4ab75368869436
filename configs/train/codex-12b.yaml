# accelerate launch -m codexlab.train codex-12b --data PACKED_TOKENS --out DIR
fresh: {layers: 40, width: 5120, heads: 40}
tokens: 100e9
batch_size: 1024
micro_batch_size: 2
gradient_checkpointing: true
optim: {learning_rate: 1e-4, warmup_steps: 175}
