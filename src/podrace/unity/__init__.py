"""Unity: the ML-Agents protocol, its options and files, and models that Unity can load."""
