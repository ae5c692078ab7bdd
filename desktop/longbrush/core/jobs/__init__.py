"""The job queue: storing, retrying and pausing jobs, and describing their progress and cost."""
