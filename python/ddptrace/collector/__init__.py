"""`ddptrace serve`: follows growing logs with the batch engine, and says what is wrong now.

`loop` is one poll, over the jobs that `by_paths` or `by_slurm` finds. `watched` judges one job, `store_sync` stores
it, and `checkpoint` saves all that. Nothing here sleeps or reads the clock, so a test can play any history.
"""
