"""The plain data that everything else speaks of: layers, targets, parameter spaces, plans and limits."""
