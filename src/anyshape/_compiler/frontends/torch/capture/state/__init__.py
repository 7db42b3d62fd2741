"""What a model keeps from one call to the next.

A location is *kept* if a call may change it, and a call may read it before setting it. `caches` first tries to prove
that no call's results depend on what the kept locations hold. If it cannot, they become the program's state.

Their contents are Python objects, and state is tensors. So `trees` splits the contents into a skeleton and leaves,
`forms` finds every skeleton that calls can leave, and `slots` gives each leaf that varies a tensor. For

    self.past = x if self.past is None else torch.cat([self.past, x])

the forms are `None` and a tensor of any length. The program has a state `mode` that says which form is in force, and a
growing state `past`. The model is traced once for each form.
"""
