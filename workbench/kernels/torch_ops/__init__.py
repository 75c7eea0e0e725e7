"""The library's calls as the operators `torch.ops.workbench.*`. Every module here imports torch."""
