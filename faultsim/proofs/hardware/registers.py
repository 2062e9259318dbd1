"""Finds the PEs at which a register's fault never acts, and the ranges that a stuck bit leaves alone."""

import numpy as np

from faultsim.base.arrays import Array
from faultsim.hardware.description import Hardware
from faultsim.proofs.hardware.operands import EVERY_INPUT, EVERY_WEIGHT, Cases


def harmless(
    hardware: Hardware, places: Array, cases: Cases, register: str, keep: int, toggle: int, *, alone: bool
) -> Array:
    """bool [row, column] for a fault that makes `bits & keep ^ toggle`, with signed masks.

    alone: there is no other fault, so an operand may change as long as the other one is 0.
    """
    if register == "pe.sum":
        acts = ~keeps(*cases.results(), keep, toggle)
    else:
        value, other = {
            "pe.input": (EVERY_INPUT, EVERY_WEIGHT),
            "pe.weight": (EVERY_WEIGHT, EVERY_INPUT),
            "pe.product": (EVERY_INPUT * EVERY_WEIGHT, 1),
        }[register]
        acts = cases.meet((value & keep ^ toggle != value) & ((other != 0) | (not alone)))
    quiet = ~np.isin(places, cases.place[acts])
    if register == "pe.input":
        return np.logical_and.accumulate(quiet[:, ::-1], axis=1)[:, ::-1]
    if register == "pe.weight" and not hardware.weight_stationary:
        return np.logical_and.accumulate(quiet[::-1])[::-1]
    return quiet


def keeps(low: Array, high: Array, keep: int, toggle: int) -> Array:
    """Whether `bits & keep ^ toggle` leaves every number from low to high as it is. The masks are signed."""
    touched = ~keep | toggle
    lowest = touched & -touched
    return (low // lowest == high // lowest) & (low & keep ^ toggle == low)
