"""The parts of `rlxbuf.gymnasium`."""
