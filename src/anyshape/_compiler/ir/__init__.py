"""What every stage reads and writes: sizes, the graph, and recipes that build common ops from its primitives."""
