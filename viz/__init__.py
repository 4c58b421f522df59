"""The layer for pictures of graphs and plans. It may import `devices` and `scheduler`, and nothing above."""
