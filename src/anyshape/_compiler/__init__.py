"""The compiler, one folder a stage. Loading and running a model imports none of it."""
