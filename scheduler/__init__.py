"""From a graph of array operations to a plan. Knows no device.

simplify -> fuse -> order -> plan memory -> lower; `planner` runs the stages.
"""
