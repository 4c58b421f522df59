"""Pictures of graphs and plans. Drawing evaluates nothing, unless a profile is asked for."""

from lazyarr.viz.page import report
from lazyarr.viz.pictures import graph, plan, to_networkx

__all__ = ["graph", "plan", "report", "to_networkx"]
