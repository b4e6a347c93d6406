"""All that depends on the insides of other libraries: private names, and checks of behaviour."""
