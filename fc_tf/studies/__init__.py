"""Many runs: sweeps, statistics and reports."""
