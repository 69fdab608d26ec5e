"""Multilayer perceptrons (MLPs) with a compiled float32 training loop."""
