"""Records become `aggregates`, `statistics` compares those, `tables` lays them out and `outputs` renders them."""
