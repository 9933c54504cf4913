"""From the results of runs to the table of a paper. Imports no torch."""
