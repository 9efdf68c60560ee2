"""Who is working on a dataset and how far they are: heartbeat, trainers' reports and state."""
