"""Runs that stop where the state sets off an event."""
