"""Many runs: experiments, comparisons, statistics and models."""
