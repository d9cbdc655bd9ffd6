"""One module per use case. Only this layer reads the workspace."""
