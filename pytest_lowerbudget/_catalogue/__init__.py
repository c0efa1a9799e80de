"""Names for functions: all that the plugin knows about torch, torchao and ExecuTorch.

Nothing here imports those libraries.
"""
