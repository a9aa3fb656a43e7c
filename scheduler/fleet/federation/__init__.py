"""`berth federate`: the plan for each workload, kept in force as clusters fill up, come and go."""
