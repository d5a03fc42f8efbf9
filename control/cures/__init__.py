"""From the cause of a finding to the change that removes it."""
