"""Proposing, classifying and applying links across gaps in an airway mask."""
