"""Readers of model formats. Each lowers a network to `faultsim.graph`, and keeps the user's names."""
