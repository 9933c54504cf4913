"""Many runs: sweeps, searches, reports and `auto`."""
