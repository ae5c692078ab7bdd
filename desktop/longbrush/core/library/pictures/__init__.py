"""Picture files and their rows: results, inputs, masks and exports."""
