"""Each actuator as the agent uses it on one job: when it can act, what it does, and how that is undone."""
