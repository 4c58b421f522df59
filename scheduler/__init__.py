"""From a graph of array operations to a plan. Knows no device.

trace -> simplify -> fuse -> order -> plan memory -> lower; `planner` runs the stages.
"""
