"""`OnlineLearner`, with what checks its rows, shows its weights and gradients, and waits for late labels."""
