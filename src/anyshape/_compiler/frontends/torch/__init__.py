"""PyTorch models: `capture` traces Python and `fx` reads graphs, both through the table in `lowering`."""
