"""The process that outlives its clients: queue, workers, models and results. No torch."""
