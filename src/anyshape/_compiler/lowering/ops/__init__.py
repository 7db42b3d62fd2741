"""The lowerings, by family. Importing this fills the table."""
