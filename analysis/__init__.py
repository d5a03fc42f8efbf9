"""Statistics on tables of runs: ANOVA, selection, soft analysis and models."""
