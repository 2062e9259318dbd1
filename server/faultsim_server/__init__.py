"""The fault-simulation service. `faultsim-server` starts it, and it has no Python API of its own."""
