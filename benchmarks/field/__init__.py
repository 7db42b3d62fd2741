"""The survey behind docs/models.md: every architecture of several libraries, built small, compiled and compared.

`libraries/` turns a name into a `Subject`, and `weights.py` gives that weights. `calls.py` asks eager which sizes may
vary, and `judging.py` compiles and compares. `running.py` does all that in a process for each model, and `page.py`
writes the tables.
"""

import os

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["DIFFUSERS_VERBOSITY"] = "error"
