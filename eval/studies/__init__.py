"""Analyses of graded samples: temperature, BLEU and the plug-in estimator."""
