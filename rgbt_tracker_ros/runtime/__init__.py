"""Devices, and the compiled forms of torch modules."""
