"""Problems and samples, the benchmarks and row forms that they are read from, and their prompts."""
