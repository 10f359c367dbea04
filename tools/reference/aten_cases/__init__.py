"""Calls of each ATen op, with shapes and arguments that are drawn from a seed."""
