"""Persistent homology of the airway tree, in millimetres."""
