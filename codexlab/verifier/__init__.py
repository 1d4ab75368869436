"""All that turns a sample into a verdict. `harness` runs inside the sandbox, and the rest outside it."""
