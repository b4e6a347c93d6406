"""ringloader beside other image loaders, each in an environment of its own."""
