"""The whole recipe from one YAML file."""
