"""What a scheduler knows of a job."""
