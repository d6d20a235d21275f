"""The self-supervised paper's vision transformer, with its fusion, prompts and heads.

Equation numbers refer to that paper. Tensor shapes use P for the number of patches in an image,
and `width` for the embedding dimension.
"""
