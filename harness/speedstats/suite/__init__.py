"""YAML files and `-o` overrides in; validated, planned comparisons out."""
