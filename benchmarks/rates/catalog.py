"""Every rate, by name."""

from . import arithmetic, control, memory

RATES = {rate.name: rate for module in (arithmetic, memory, control) for rate in module.rates()}
