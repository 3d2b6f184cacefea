"""Which differences between scores are more than noise. docs/statistics.md gives the reasoning."""
