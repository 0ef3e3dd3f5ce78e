"""Graph transformations (quantisation, fp16 conversion and operator fusion), and a cache of their results."""
