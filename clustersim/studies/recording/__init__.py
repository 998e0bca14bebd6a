"""A traced job as operations, their own costs and their dependencies, which the engine can run again."""
