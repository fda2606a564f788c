"""The papers' experiments: `catalogue` declares them, `scales` sizes them, `worker` runs a cell."""
