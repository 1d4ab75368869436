"""From source files to a filtered, deduplicated, split and packed corpus."""
