"""Sharing memory with other libraries: one file for each protocol."""
