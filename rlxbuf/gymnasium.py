"""A Gymnasium vector environment from two Python programs."""

from rlxbuf.envs._vector import VectorEnv

__all__ = ["VectorEnv"]
