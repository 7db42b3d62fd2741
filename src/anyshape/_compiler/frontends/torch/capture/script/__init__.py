"""TorchScript: modules and functions that were scripted, traced, or loaded from a file.

Each is translated from its graph back into Python, which the interpreter then runs like any model's source. So its
branches, loops, lists and state need no machinery of their own. Its Python source, if there is any, would not do: a
trace has dropped the branches that it did not take, and a script has those under `torch.jit.is_scripting()`.
"""
