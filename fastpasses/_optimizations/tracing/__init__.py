"""Running graphs on fake tensors: replays and decompositions."""
