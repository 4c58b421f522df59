"""Reverse-mode derivatives: `grad`, the backward pass, and the tables of rules."""
