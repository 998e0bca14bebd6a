"""A transformer's layers as operations, with their shapes and the tensors that they create and free."""
