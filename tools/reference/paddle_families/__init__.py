"""Builds the models that people deploy, from their makers' own packages, with random weights."""
