"""Questions, tasks, lanes, results and reviews."""
