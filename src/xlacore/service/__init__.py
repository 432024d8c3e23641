"""The service: tracked computations, allocations and executions."""
