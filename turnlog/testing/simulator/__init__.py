"""A deterministic simulator: the real `reduce` and `decide`, in a world made from a seed."""

from turnlog.testing.simulator.agent import Agent
from turnlog.testing.simulator.simulation import History, SimulationFailed, simulate

__all__ = ["Agent", "History", "SimulationFailed", "simulate"]
