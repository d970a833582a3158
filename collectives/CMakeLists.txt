# Filled in with its sources.
