"""The public dataset classes and their verbs."""
