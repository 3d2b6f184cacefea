"""Records become frames (`runs`, `scores`), frames become `tables`, and each output format renders those."""
