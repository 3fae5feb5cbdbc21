"""Torch modules, each beside its equation in the MMSTC or EANet paper, and the files that hold their weights."""
