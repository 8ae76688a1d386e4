"""An emulated machine that is the one node of a cluster whose control plane runs outside it."""
