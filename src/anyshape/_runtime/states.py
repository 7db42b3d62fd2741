"""What can be done to a session's state besides calling: cutting it back."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape._format.manifest import State


def why_not_truncatable(states: Sequence[State]) -> str | None:
    """Dropping the last entries undoes the calls that added them only if those calls did nothing else to the state."""
    if not states:
        return "the model has no state"
    first = states[0]
    for state in states:
        if state.growing_axis is None:
            return f"state '{state.name}' does not grow, so its earlier values are gone"
        if state.appends is None:
            return f"state '{state.name}' is not known to keep its old entries when it gets new ones"
        if state.appends != first.appends:
            return f"a call adds {first.appends} entries to state '{first.name}', but {state.appends} to '{state.name}'"
    return None
