"""Scaled formats, written as Python kernels."""
