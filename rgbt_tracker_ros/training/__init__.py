"""Recipes, generated clips, losses and the training loop."""
