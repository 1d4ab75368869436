"""Analyses of graded samples: temperature, BLEU, the plug-in estimator, and comparisons of models."""
