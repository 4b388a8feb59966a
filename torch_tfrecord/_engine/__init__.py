"""Sources of columns, a plan as data, and running that plan."""
