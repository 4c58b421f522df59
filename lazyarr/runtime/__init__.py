"""From a pending graph to stored values: where it runs, when it is flushed, and the runner."""
