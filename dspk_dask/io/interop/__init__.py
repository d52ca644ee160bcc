"""Recordings from and to SpikeInterface and MNE. Neither is imported until it is needed."""
