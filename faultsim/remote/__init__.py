"""The client of faultsim-server. Only `connect` loads gRPC."""
