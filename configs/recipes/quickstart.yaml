description: >
  quickstart: SmolLM2-135M through all seven stages. Codex trains on this Python's standard library, and Codex-S on
  functions traced from installed packages and on exercises that a model wrote. Every size is cut from the paper's to
  fit two cores.

model: HuggingFaceTB/SmolLM2-135M
sources: [builtin:stdlib]

codex:
  context_length: 256
  batch_size: 2
  tokens: 2048
  # The paper's learning rate for this size is meant for batches 1,000 times as large.
  optim: {learning_rate: 2e-5, warmup_steps: 2}
  validation: {every_steps: 4, max_sequences: 4}

problems:
  # torch depends on sympy and networkx, so they are always installed, with their tests.
  projects:
    - module:sympy.crypto
    - module:sympy.utilities.tests.test_iterables
    - module:sympy.polys.tests.test_monomials
    - module:networkx.utils
  # Short functions, since the samples are short.
  tracing: {max_prompt_characters: 500, max_solution_characters: 160, heldout_fraction: 0, mine: false}
  files: [builtin:exercises:train]
  limit: 240

# The starting model solves too few problems to filter them. So it first trains on every reference solution, and the
# filter runs in round 2.
unfiltered: true
rounds: 2
loop: {limit: 24}
filter: {n: 8, max_new_tokens: 64}

codex_s:
  batch_size: 4
  epochs: 1
  optim: {learning_rate: 5e-5}
  validation: {fraction: 0, keep: last}
codex_d:
  batch_size: 4
  tokens: 1000
  optim: {learning_rate: 1e-4, warmup_steps: 1}
  validation: {fraction: 0, keep: last}

evaluation:
  problems: builtin:exercises:heldout
  models: [base, codex-s]
  n: 5
  k: [1]
  # Varied samples measure each problem's pass rate more finely, which narrows the interval on a small set.
  temperature: 0.8
  max_new_tokens: 96
