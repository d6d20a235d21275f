"""Network definitions, presets and checkpoints.

Tensor shapes use B for the batch size, C for channels, and H and W for height and width.

The name of an `nn.Module` attribute that holds weights is a key in released checkpoints, and the
order of those attributes is the order of the optimizer's stored state. Do not change either.
"""
