"""The `.ash` file and what it describes. Shared by the compiler and the runtime."""
