"""A model in the form that llama.cpp and Ollama load."""
