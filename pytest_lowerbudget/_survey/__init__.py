"""Finding the functions whose work grows faster than the graph, with no counter named."""
