"""The options of each job, which define its command, its job file and its Prefect run form."""
