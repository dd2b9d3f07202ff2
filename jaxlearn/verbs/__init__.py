"""The verbs: each checks its arguments, hands a job to the engine, and puts the results together."""
