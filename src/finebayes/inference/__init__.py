"""The planner and the driver, which turn a query into a solution."""
