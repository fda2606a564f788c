"""The papers' experiments: `catalogue` declares them, `scales` sizes them, `bench` runs a cell."""
