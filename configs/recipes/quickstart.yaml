description: >
  quickstart: SmolLM2-135M through all seven stages, on this Python's standard library and on functions traced from
  installed packages. Every size is cut from the paper's to fit two cores, as the table at the end shows. It shows the
  method; it is far too short to improve the model.

model: HuggingFaceTB/SmolLM2-135M
sources: [builtin:stdlib]

codex:
  context_length: 256
  batch_size: 4
  micro_batch_size: 2
  tokens: 16384
  # The paper's rate for this size is meant for batches 500 times as large.
  optim: {learning_rate: 1e-4, warmup_steps: 4}
  validation: {every_steps: 8, max_sequences: 8}

problems:
  # torch depends on sympy, mpmath and networkx, so they are always installed, with their tests.
  projects:
    - module:sympy.crypto
    - module:sympy.utilities.tests.test_iterables
    - module:sympy.utilities.tests.test_misc
    - module:sympy.polys.tests.test_densebasic
    - module:sympy.polys.tests.test_monomials
    - module:sympy.core.tests.test_logic
    - module:networkx.utils
    - module:mpmath.libmp
    - module:statistics
    - module:difflib
  # Short functions, since the filter's samples are short.
  tracing: {max_prompt_characters: 700, max_solution_characters: 160, heldout_fraction: 0}
  limit: 40

filter: {n: 50, max_new_tokens: 64}

codex_s: &fine_tuning
  batch_size: 4
  micro_batch_size: 1
  epochs: 3
  optim: {warmup_steps: 1}
  validation: {fraction: 0.2}
codex_d: *fine_tuning

evaluation:
  problems: humaneval
  limit: 24
  n: 10
  k: [1]
  temperature: 0.2
  max_new_tokens: 128
