"""From a Python function to IR, and from IR to C, CUDA or Python. docs/structure.md lists the passes in order."""
