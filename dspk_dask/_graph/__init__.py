"""The graph verbs: the only code that builds Dask graphs. They know no mathematics."""
