"""What users write for an agent: tools, hooks and policies, and the checks on what a model sends them."""
