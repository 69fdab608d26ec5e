"""Member families: the kinds of model that a bag can contain."""
