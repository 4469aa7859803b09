"""What `forecast` and `learn` share: both answer each row of a table as it arrives."""
