"""The kernels that the rows under "Python kernels" time, in each contender's language."""
