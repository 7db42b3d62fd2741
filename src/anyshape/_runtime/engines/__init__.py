"""The engines that a file may name. Each module has `create(function, threads)`, and imports its package only then."""
