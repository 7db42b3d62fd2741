"""Stand-ins for numbers and tensors, and the machinery that runs code on them down every path."""
